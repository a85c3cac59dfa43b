"""An agent may run another's hooks as well as its own, so one event can arrive twice. On the hook's path."""

import posix

from keelmark.store.lock import FileLock

ROUTES_CACHE = "routes.cache"
REMEMBERED = 64


def came_by_other_route(folder: str, route: str, digest: str, patience: float) -> bool:
    """Whether the other hook has taken this event on. When in doubt it has not: twice is better than never."""
    try:
        with FileLock(f"{folder}/routes.lock", patience):
            file = posix.open(f"{folder}/{ROUTES_CACHE}", posix.O_RDWR | posix.O_CREAT, 0o600)
            try:
                waiting = posix.read(file, 1 << 16).split()
                mine = f"{route}:{digest}".encode()
                twins = [each for each in waiting if each.endswith(digest.encode()) and each != mine]
                if twins:
                    waiting.remove(twins[0])
                else:
                    waiting.append(mine)
                posix.ftruncate(file, posix.pwrite(file, b" ".join(waiting[-REMEMBERED:]), 0))
                return bool(twins)
            finally:
                posix.close(file)
    except OSError:
        return False
