package shm

import "slices"

// An extent is the units from start up to end.
type extent struct{ start, end int }

// freeSpace is the unused part of an arena: extents in order, no two of them adjacent.
type freeSpace []extent

// take prefers the lowest addresses, which are the likeliest to be in cache.
func (f *freeSpace) take(units int) (extent, bool) {
	for i, free := range *f {
		taken := extent{free.start, free.start + units}
		switch {
		case taken.end < free.end:
			(*f)[i].start = taken.end
		case taken.end == free.end:
			*f = slices.Delete(*f, i, i+1)
		default:
			continue
		}
		return taken, true
	}
	return extent{}, false
}

func (f *freeSpace) give(e extent) {
	from, _ := slices.BinarySearchFunc(*f, e.start, func(free extent, start int) int { return free.start - start })
	to := from
	if to < len(*f) && (*f)[to].start == e.end {
		e.end = (*f)[to].end
		to++
	}
	if from > 0 && (*f)[from-1].end == e.start {
		from--
		e.start = (*f)[from].start
	}
	*f = slices.Replace(*f, from, to, e)
}
