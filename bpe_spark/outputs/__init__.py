"""Output folders: who may write one, what it holds, and when it is finished."""
