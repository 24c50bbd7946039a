"""Find every move that lies on a path within a margin of the cheapest.

Dijkstra's method gives each state's price from the start, and stops once that passes the cheapest whole path by the
margin. A pass backwards gives its price to the goal. The cheapest path through a move costs the sum of the three.
"""

import heapq
from collections.abc import Callable, Iterable

from tfinspect.matching.edits.nesting import TooLargeError

State = tuple[int, int]
"""Every move leads to a state that sorts later."""


class Budget:
    def __init__(self, steps: int) -> None:
        self._left = steps

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooLargeError


def near_moves[Label](
    start: State,
    goal: State,
    moves_from: Callable[[State], Iterable[tuple[int, State, Label]]],
    margin: int,
    budget: Budget,
) -> tuple[int, list[tuple[int, Label]]]:
    """The cheapest price, and the label of each near move with how much more its best path costs."""
    from_start: dict[State, int] = {}
    moves: dict[State, list[tuple[int, State, Label]]] = {}
    queue = [(0, start)]
    while queue and not (goal in from_start and queue[0][0] > from_start[goal] + margin):
        price, state = heapq.heappop(queue)
        if state in from_start:
            continue
        from_start[state] = price
        moves[state] = list(moves_from(state))
        budget.spend(1)
        for further, target, _ in moves[state]:
            if target not in from_start:
                heapq.heappush(queue, (price + further, target))

    cheapest, to_goal, near = from_start[goal], {goal: 0}, []
    for state in sorted(moves, reverse=True):
        for price, target, label in moves[state]:
            if target in to_goal:
                rest = price + to_goal[target]
                to_goal[state] = min(rest, to_goal.get(state, rest))
                if from_start[state] + rest <= cheapest + margin:
                    near.append((from_start[state] + rest - cheapest, label))
    return cheapest, near
