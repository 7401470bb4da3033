package backoff

// Skips makes a short cut rarer while it fails. After each miss, twice as many chances are
// passed over; each hit halves that. The zero Skips passes over none.
type Skips struct {
	// Left is how many chances are still to be passed over.
	Left    int
	penalty int // what Left will be after the next miss
}

const maxSkips = 512

// Skip counts a chance, and reports whether to pass it over.
func (s *Skips) Skip() bool {
	skip := s.Left > 0
	if skip {
		s.Left--
	}
	return skip
}

// Hit says that the short cut has worked.
func (s *Skips) Hit() { s.penalty /= 2 }

// Miss says that it has not.
func (s *Skips) Miss() { s.Left, s.penalty = s.penalty, min(2*s.penalty+1, maxSkips) }
