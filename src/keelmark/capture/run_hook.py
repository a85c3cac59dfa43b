"""The script that an agent's settings name: `python -I -S run_hook.py AGENT STORE`.

Python compiles a script on every run but caches a module, so the work is in `hook`.
"""

import sys

if __name__ == "__main__":
    sys.path.append(__file__.rsplit("/", 3)[0])
    from keelmark.capture.hook import main

    main(*sys.argv[1:3])
