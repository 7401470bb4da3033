package budget

// Resize changes what its holders have by delta bytes, with no change to their number.
// Growth fails if it would pass the limit.
func (b *Budget) Resize(delta int64) bool {
	b.mu.Lock()
	fits := delta <= 0 || b.usage.MaxBytes == 0 || b.usage.Bytes+delta <= b.usage.MaxBytes
	if fits {
		b.usage.Bytes += delta
	}
	b.admitAndUnlock()
	return fits
}
