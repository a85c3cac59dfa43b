"""The script that an agent's settings name: `python -I -S run_hook.py AGENT STORE`.

Python compiles a script on every run but caches a module, so the work is in `hook`.
"""

import sys

if __name__ == "__main__":
    # The hook needs nothing from these packages' own files, and finding and loading them is a sixth of its work.
    installed_in = __file__.rsplit("/", 3)[0]
    for name in "keelmark", "keelmark.agents", "keelmark.capture", "keelmark.proof", "keelmark.store":
        package = sys.modules[name] = type(sys)(name)
        package.__path__ = [f"{installed_in}/{name.replace('.', '/')}"]

    from keelmark.capture.hook import main

    main(*sys.argv[1:3])
