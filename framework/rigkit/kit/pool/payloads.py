"""The opaque form in which a command's data passes through Dask, and its removal from the scheduler."""

import asyncio
import uuid
import weakref

import distributed

_POLL_INTERVAL = 0.5
"""Seconds between the scheduler's checks of whether a client is still connected."""

_received_payloads: weakref.WeakSet[Payload] = weakref.WeakSet()


class Payload:
    """Pickled `data` of the client `client_id`, which Dask neither searches for task keys nor shows in its logs."""

    def __init__(self, data: bytes, client_id: str) -> None:
        self.data = data
        self.client_id = client_id
        self.key = f"rigkit-input-{uuid.uuid4().hex}"
        """Identifies the payload, and the task that holds it if there is one."""

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        _received_payloads.add(self)

    def __sizeof__(self) -> int:
        return len(self.data)


def hold_payload(payload: Payload) -> Payload:
    """The task that keeps `payload`. Unlike scattered data, its result can be restored after every worker has died."""
    return payload


def erase_payloads(client_id: str) -> None:
    """Drop the data of the payloads that this process has received from `client_id`.

    The scheduler keeps its last 1,000 messages to each worker, with their tasks' arguments, after it forgets the tasks.
    """
    for payload in list(_received_payloads):
        if payload.client_id == client_id:
            payload.data = b""


async def erase_after_disconnect(client_id: str, dask_scheduler: distributed.Scheduler) -> None:
    """Run on the scheduler until the client `client_id` has disconnected or died, and then erase its payloads."""
    while client_id in dask_scheduler.clients:
        await asyncio.sleep(_POLL_INTERVAL)
    await asyncio.sleep(_POLL_INTERVAL)  # The client's last tasks may still be being deserialized.
    erase_payloads(client_id)
