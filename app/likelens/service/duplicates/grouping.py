"""From pairs to groups in which any two members match: A~B with B~C does not put A with C."""

from collections.abc import Callable, Iterable, Iterator

from likelens.images.matching.comparison import Verdict

# These two limit how many comparisons each further member of a group costs.
MOST_ALTERED = 16
OPEN_GROUPS = 4
Compare = Callable[[int, int], Verdict]


def copies_of(keeper: int, leads: Callable[[int], Iterable[int]], compare: Compare) -> list[int]:
    """Follows the leads of each copy too, as one picture can have more copies than anything has neighbours."""
    family, seen = [keeper], {keeper}
    for known in family:
        fresh = [other for other in leads(known) if other not in seen]
        seen.update(fresh)
        family += [other for other in fresh if compare(keeper, other).is_copy]
    return family[1:]


def cliques(
    keeper: int, copies: Iterable[int], compare: Compare, stands_in: Callable[[int, int], bool]
) -> Iterator[list[int]]:
    """The keeper heads each group. A copy that can stand in for it has the same matches, so it is not compared."""
    stand_ins, groups = [], [list[int]()]
    for copy in copies:
        if stands_in(keeper, copy):
            stand_ins.append(copy)
            continue
        for group in groups[-OPEN_GROUPS:]:
            if len(group) < MOST_ALTERED and all(compare(copy, other).is_copy for other in group):
                group.append(copy)
                break
        else:
            groups.append([copy])
    groups[0] += stand_ins
    return ([keeper, *group] for group in groups if group)
