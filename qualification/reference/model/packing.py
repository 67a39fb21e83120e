"""Sequence packing, by modified first-fit decreasing."""

from collections.abc import Sequence


def pack(lengths: Sequence[int], capacity: int) -> list[list[int]]:
    """Bins of indices. Each index is in exactly one, and no bin's lengths add up to more than `capacity`."""
    if not all(0 < length <= capacity for length in lengths):
        raise ValueError(f"every length must be from 1 to {capacity}")
    waiting = sorted(range(len(lengths)), key=lambda index: -lengths[index])

    def between(low: int, high: int) -> list[int]:
        """The waiting items above 1/low and up to 1/high of the capacity, largest first."""
        return [index for index in waiting if capacity < low * lengths[index] and high * lengths[index] <= capacity]

    def room(items: list[int]) -> int:
        return capacity - sum(lengths[index] for index in items)

    def add_first_fitting(items: list[int], candidates: list[int]) -> bool:
        fitting = [index for index in candidates if lengths[index] <= room(items)][:1]
        for index in fitting:
            waiting.remove(index)
            items.append(index)
        return bool(fitting)

    bins = [[index] for index in between(2, 1)]
    del waiting[: len(bins)]
    without_medium = [items for items in bins if not add_first_fitting(items, between(3, 2))]
    for items in reversed(without_medium):
        if len(small := between(6, 3)) > 1 and lengths[small[-1]] + lengths[small[-2]] <= room(items):
            add_first_fitting(items, small[-1:])
            add_first_fitting(items, small[:-1])
    for items in bins:
        while add_first_fitting(items, waiting):
            pass
    leftovers: list[list[int]] = []
    while waiting:
        if not leftovers or not add_first_fitting(max(leftovers, key=room), waiting[:1]):
            leftovers.append([waiting.pop(0)])
    return bins + leftovers
