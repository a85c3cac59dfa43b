"""A machine's clocks, in this process: time can pass, the date can be wrong, and the machine can be off."""

import time

from keelmark.store import clock

DAY = 86400
YEAR = 365 * DAY


class Clocks:
    """They start `ago` seconds back, so that other processes can carry on once that much has passed."""

    def __init__(self, monkeypatch, ago=0):
        self.error, self._passed, self._uptime, self._boot = 0, -ago, -ago, clock.read_clock().boot
        wall, uptime = time.time_ns, time.clock_gettime
        monkeypatch.setattr(time, "time_ns", lambda: wall() + int((self._passed + self.error) * 1e9))
        monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
        monkeypatch.setattr(time, "clock_gettime", lambda which: uptime(which) + self._uptime)
        monkeypatch.setattr(clock, "_boot", lambda: self._boot)

    def run_for(self, seconds):
        self._passed += seconds
        self._uptime += seconds

    def stay_off_for(self, seconds):
        self._passed += seconds
        self._boot += "0"
