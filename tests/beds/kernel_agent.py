"""Runs in the guest: calls each function that the host sends, and replies with the outcome."""

import os
import pickle
import traceback
from glob import glob
from multiprocessing.connection import Connection

entered = []  # the context managers that the host has entered here


def outcome(request):
    try:
        return pickle.dumps((pickle.loads(request)(), None))
    except Exception as error:
        error.add_note(f"In the guest:\n{traceback.format_exc()}")
        return pickle.dumps((None, error))


(port,) = glob("/dev/vport*")
host = Connection(os.open(port, os.O_RDWR))
while True:
    host.send_bytes(outcome(host.recv_bytes()))
