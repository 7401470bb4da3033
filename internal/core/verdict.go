package core

import "errors"

// A Verdict is a handler's failure of a request. Package xio's RemoteError has the same fields.
type Verdict struct {
	Text string
	Code int32
	Data string
}

// ErrCoded marks a verdict that has a code, as ErrVerdict marks any.
var ErrCoded = errors.New("the handler's verdict, with a code")

// VerdictOf returns what a peer is told of cause. E is xio.RemoteError, which cannot be named here.
func VerdictOf[E ~struct {
	Text string
	Code int32
	Data string
}, P interface {
	*E
	error
}](cause error) Verdict {
	if cause == nil {
		return Verdict{Text: "no cause given"}
	}
	var v Verdict
	remote, _ := errors.AsType[P](cause)
	if remote != nil {
		v = Verdict(*remote)
	}
	if v.Code == 0 && v.Data == "" || error(remote) != cause { //nolint:errorlint // a wrapper has more to say
		v.Text = cause.Error()
	}
	return v
}
