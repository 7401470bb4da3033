package lane

import "github.com/goxio/goxio/internal/engine"

// What the lanes can wait for. The network's own pace is not among these: a link that stops is lost.
var (
	waitCredit   = &engine.Wait{For: "peer's window", Setting: "the peer's Config.MaxWindow, throttle or handlers", Text: "credit in the peer's window"}
	waitGrant    = &engine.Wait{For: "peer's grant", Setting: "the peer's Config.Pool, MaxHeldBytes, throttle or handlers", Text: "the peer's grant"}
	waitLink     = &engine.Wait{For: "link", Setting: "Config.ResumeWindow and FailFastAfter", Text: "a link"}
	waitCallback = &engine.Wait{For: "event callback", Setting: "Handler.Event, or the messenger's Connect and Accept", Text: "the event callback to return"}
	waitRelease  = &engine.Wait{
		For: "release", Setting: "Config.MaxWindow, and look for a missing Release or a slow handler", Text: "the application to release messages",
	}
)

// full reports whether the peer has asked for credit, and unreleased messages take it all.
func (l *receiver) full() bool { return l.starved && l.limit() <= l.used }

func (l *sender) awaitsGrant() bool {
	t := l.transferOf(l.ring.First())
	return t != nil && !t.sending && !t.pulled
}

// Waits tells the engine what holds up the requests and the replies that come to this end, and
// all that leaves it, beyond what the engine knows itself.
func (p *Pair) Waits() (requests, replies, departures *engine.Wait) {
	out := &p.out
	switch {
	case p.ended:
		return nil, nil, nil
	case p.conn == nil && (out[Requests].ring.Len() > 0 || p.x.Out.Wanted()):
		return nil, nil, waitLink
	case p.conn == nil:
		return nil, nil, nil
	case out[Requests].awaitsGrant() || out[Replies].awaitsGrant():
		departures = waitGrant
	case out[Requests].wanting || out[Replies].wanting:
		departures = waitCredit
	}
	return p.arrivalsWait(Requests), p.arrivalsWait(Replies), departures
}

func (p *Pair) arrivalsWait(lane int) *engine.Wait {
	switch l := &p.in[lane]; {
	case l.withheld != nil:
		return waitCallback
	case l.full() && p.x.In.Waiting(lane == Replies) == nil: // or else that is why
		return waitRelease
	}
	return nil
}

func (p *Pair) traceWaits() {
	if p.log.On() && p.attached {
		p.x.TraceWaits()
	}
}
