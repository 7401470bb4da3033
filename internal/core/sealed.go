package core

// Sealed gives the rest of this module what lies inside a public type, and users nothing:
// the type embeds it under an unexported alias, and all its members are unexported.
type Sealed[T any] struct{ inside T }

// Seal returns inside, sealed.
func Seal[T any](inside T) Sealed[T] { return Sealed[T]{inside} }

func (s *Sealed[T]) unseal() *T { return &s.inside } //nolint:unused // Unseal calls it

// Unseal returns what lies inside a value that embeds a Sealed.
func Unseal[T any](holder interface{ unseal() *T }) *T { return holder.unseal() }
