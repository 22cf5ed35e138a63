"""A process of the local executor. It runs tasks one after another, and reports on each."""

import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection

from cleanslide.errors import BadInput, DetectorFailed, TaskFailed
from cleanslide.execution.plan import Task, TaskContext

GRACE_S = 5


def attempt(
    task: Task, context: TaskContext, report: Callable[[float], object], passed: tuple[type[Exception], ...] = ()
) -> Exception | None:
    """Runs a task, and returns what stopped it in a form that can be sent to another process.

    Errors of the kinds in `passed` are raised.
    """
    try:
        for share in task.run(context):
            report(share)
    except passed:
        raise
    except (BadInput, DetectorFailed, TaskFailed) as error:
        return error
    except (OSError, MemoryError) as error:
        return TaskFailed(f"{task.stage} failed: {error or 'out of memory'}. Finished work is kept.")
    except Exception:
        return TaskFailed(f"{task.stage} failed inside cleanslide:\n{traceback.format_exc()}")
    return None


def main() -> None:
    connection = Connection(int(sys.argv[1]))
    orders: queue.Queue[tuple[Task, TaskContext]] = queue.Queue()

    def listen() -> None:
        # The connection closes when the run ends, however it ends. This process must not outlive it.
        try:
            while True:
                orders.put(connection.recv())
        except (EOFError, OSError):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            time.sleep(GRACE_S)
        except Exception:
            traceback.print_exc()
        os._exit(1)

    def leave(*_: object) -> None:
        # An exception unwinds the task, which stops a running detector and removes its scratch folder.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise SystemExit

    signal.signal(signal.SIGTERM, leave)
    threading.Thread(target=listen, daemon=True).start()
    try:
        while True:
            task, context = orders.get()
            connection.send(attempt(task, context, lambda share: connection.send(float(share))))
    except (SystemExit, ConnectionError):
        os._exit(0)


if __name__ == "__main__":
    main()
