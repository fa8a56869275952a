"""Build the images, and run the Kubernetes tests apart from this machine. It needs root.

The tests run in new user, PID, mount, IPC, UTS and network namespaces. So they have no route out,
change none of the machine's cgroups or kernel settings, and leave no process behind.
"""

import subprocess
import sys
from pathlib import Path

from platforms.kubernetes.images import build_images

# Only a process outside the user namespace may map many users, so the shell waits for that.
_APART = 'echo; read _; exec unshare --pid --mount-proc --ipc --uts --net --kill-child tini -- "$@"'


def run_apart(*command):
    starting = ["unshare", "--user", "sh", "-c", _APART, "sh", *command]
    with subprocess.Popen(starting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{child.pid}/{name}").write_text("0 0 65536")
        child.stdin.close()
        for line in child.stdout:
            print(line.decode(errors="replace"), end="", flush=True)
    return child.returncode


if __name__ == "__main__":
    build_images()
    sys.exit(run_apart(sys.executable, "-m", "pytest", "-q", Path(__file__).parent, *sys.argv[1:]))
