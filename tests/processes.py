import time

import psutil


def wait_until(condition, *arguments):
    deadline = time.monotonic() + 60
    while not condition(*arguments):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
