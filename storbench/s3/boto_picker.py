"""Which operation boto3 does next, on which object: the walk of csrc/s3/picker.c, under a lock."""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from storbench.s3.traffic import Named, Traffic

_CHANGES = ("put", "delete")


class Task(NamedTuple):
    verb: str
    target: Named  # for a listing, its key is the prefix
    content: tuple[int, int, int] = (0, 0, 0)  # salt, index and version
    offset: int = 0
    length: int = 0  # the bytes that it moves
    tracked: bool = False


@dataclass(slots=True)
class _State:
    version: int  # the last one sent
    present: bool  # false too after a change that failed, when nobody knows
    readers: int = 0
    changing: bool = False

    def suits(self, verb: str) -> bool:
        busy = self.changing or (self.readers and verb in _CHANGES)
        return not busy and (self.present or verb == "put")


class Picker:
    def __init__(self, traffic: Traffic, seed: int) -> None:
        self.exhausted = False
        self._traffic = traffic
        self._random = random.Random(seed)
        self._turns: Counter[str] = Counter()
        self._ops = self._bytes = self._in_use = 0
        self._drawn: str | None = None
        self._states: defaultdict[int, _State] = defaultdict(
            lambda: _State(int(traffic.prefilled), traffic.prefilled)
        )
        # A stride that shares no factor with the count takes each object once, in no memory.
        self._stride = self._random.randrange(traffic.objects) if traffic.shuffled else 1
        while math.gcd(self._stride, traffic.objects) != 1:
            self._stride += 1

    @property
    def versions(self) -> dict[int, int]:
        """Of the tracked objects that are known to be there."""
        indexes = range(self._traffic.objects if self._traffic.tracked else 0)
        states = ((index, self._states[index]) for index in indexes)
        return {index: s.version for index, s in states if s.present and not s.changing}

    def pick(self) -> Task | None:
        """None if nothing can begin now; `exhausted` then says whether anything ever will."""
        traffic = self._traffic
        self.exhausted |= 0 < traffic.op_limit <= self._ops or 0 < traffic.byte_limit <= self._bytes
        if self.exhausted:
            return None
        verb = self._drawn or self._random.choices([*traffic.mix], [*traffic.mix.values()])[0]
        if verb == "list":
            task: Task | None = Task(verb, Named(traffic.read.prefix, 0))
        elif traffic.tracked and (verb in _CHANGES or traffic.verify):
            task = self._pick_tracked(verb)
        else:
            task = self._pick_in_turn(verb)
        self._drawn = None if task else verb
        if task:
            self._ops += 1
            self._bytes += task.length
        return task

    def settle(self, task: Task, succeeded: bool) -> None:
        if not task.tracked:
            return
        state = self._states[task.content[1]]
        if state.changing:
            state.present = succeeded and task.verb == "put"
        state.readers -= not state.changing
        state.changing = False
        self._in_use -= 1

    def _turn(self, verb: str) -> tuple[int, int]:
        """The pass, and the object's index."""
        passes, place = divmod(self._turns[verb], self._traffic.objects)
        self._turns[verb] += 1
        return passes, place * self._stride % self._traffic.objects

    def _pick_in_turn(self, verb: str) -> Task | None:
        passes, index = self._turn(verb)
        if passes and verb == "delete":
            self.exhausted = True
            return None
        version = passes + 1 + self._traffic.prefilled if verb == "put" else 1
        return self._aim(verb, index, version, passes, tracked=False)

    def _pick_tracked(self, verb: str) -> Task | None:
        for _ in range(self._traffic.objects):
            passes, index = self._turn(verb)
            if (state := self._states[index]).suits(verb):
                state.changing = verb in _CHANGES
                state.readers += not state.changing
                state.version += verb == "put"
                self._in_use += 1
                return self._aim(verb, index, state.version, passes, tracked=True)
        if self._in_use:
            return None
        # Nothing is left. Where puts keep up with deletes, that is only bad luck.
        self.exhausted = self._traffic.mix["put"] < self._traffic.mix.get("delete", 0)
        return None if self.exhausted else self._pick_tracked("put")

    def _aim(self, verb: str, index: int, version: int, passes: int, tracked: bool) -> Task:
        traffic = self._traffic
        objects = traffic.written if tracked or verb in _CHANGES else traffic.read
        size = traffic.size(index)
        target = traffic.names[index] if traffic.names else Named(objects.key(index), size)
        offset, length = 0, size if verb in ("get", "put") else 0
        if verb == "get" and 0 < traffic.range_size < size:
            offset = (index + passes) % math.ceil(size / traffic.range_size) * traffic.range_size
            length = min(traffic.range_size, size - offset)
        return Task(verb, target, (objects.salt, index, version), offset, length, tracked)
