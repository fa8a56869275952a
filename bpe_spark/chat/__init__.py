"""Turn a conversation into a text, with the ranges where special tokens count and loss is taken.

Start at `Renderer` in `rendering.py`. A conversation goes through these modules:

    messages.py   reads a record's messages, and `loss_keys.py` their keys such as `weight`
    variants.py   rewrites them until the chat template takes them whole
    sandbox.py    runs the template
    anchors.py    finds where each message's text went
    checks.py     finds what the template dropped or misprinted
    turns.py      finds each turn's start and end, if the template does not mark them
    loss.py       keeps the turns that are to be learned
"""
