package messenger

import "math/bits"

// A callTable finds calls by tid. It is a hash table chained through the calls themselves,
// which costs a fraction of a map on a path that every call takes three times.
type callTable struct {
	buckets []*pending // the length is a power of two
	count   int
}

func (t *callTable) bucket(tid uint64) **pending {
	const golden = 0x9e3779b97f4a7c15
	i, _ := bits.Mul64(tid*golden, uint64(len(t.buckets)))
	return &t.buckets[i]
}

func (t *callTable) find(tid uint64) *pending {
	if t.count == 0 {
		return nil
	}
	p := *t.bucket(tid)
	for p != nil && p.tid != tid {
		p = p.chain
	}
	return p
}

func (t *callTable) insert(p *pending) {
	if 2*t.count >= len(t.buckets) {
		held := t.all()
		*t = callTable{buckets: make([]*pending, max(8, 2*len(t.buckets)))}
		for _, old := range held {
			t.insert(old)
		}
	}
	first := t.bucket(p.tid)
	p.chain, *first = *first, p
	t.count++
}

func (t *callTable) remove(p *pending) {
	link := t.bucket(p.tid)
	for *link != p {
		link = &(*link).chain
	}
	*link, p.chain = p.chain, nil
	t.count--
}

func (t *callTable) all() []*pending {
	held := make([]*pending, 0, t.count)
	for _, p := range t.buckets {
		for ; p != nil; p = p.chain {
			held = append(held, p)
		}
	}
	return held
}
