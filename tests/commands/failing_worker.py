"""Run by test_hardware: rank 0 fails while rank 1 is in a wait that no closed socket ends, as with NCCL."""

import threading

from lit_hallu.ranks import Ranks

if __name__ == "__main__":
    ranks = Ranks.launch({"accelerator": "cpu", "devices": 2}, "ddp")
    try:
        ranks.first(lambda: 1 / 0)
    except (ZeroDivisionError, RuntimeError) as error:
        print(ranks.rank, error, flush=True)
    ranks.barrier()
    if ranks.rank == 0:
        raise MemoryError
    threading.Event().wait(600)
