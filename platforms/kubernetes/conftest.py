import pytest

from platforms.kubernetes.node import Node
from tests.support import ROOT


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node")) as node:
        node.kubectl("apply", "--filename", ROOT / "conf/kubernetes.yaml")
        yield node
