// Package session keeps one ordered, resumable stream of messages each way between two
// endpoints.
//
// A session outlives its connections. Setup creates it on a lead connection; a hello
// binds it to another, which is how it upgrades, resumes and fails over; FIN ends a
// connection, and the session too if it is the one in use. Requests and replies travel in
// separate lanes, each with its own numbers and window, and are kept until the peer's
// library acknowledges them.
//
// Programs use package xio, and meet this one only in snapshots.
package session

import "fmt"

// A State is a step in the life of a session, or of one of its connections.
type State uint8

// The states. Those from FinWait1 on mean what they do in TCP.
const (
	Connecting   State = iota // waiting for the first link
	Setup                     // authenticating, or waiting for the answer to setup
	Hello                     // waiting for the answer to hello
	Reconnecting              // the link was lost; waiting to resume
	Online
	FinWait1
	FinWait2
	Closing
	TimeWait
	CloseWait
	LastAck
	Closed
)

var stateNames = [...]string{
	"CONNECTING", "SETUP", "HELLO", "RECONNECTING", "ONLINE",
	"FIN_WAIT_1", "FIN_WAIT_2", "CLOSING", "TIME_WAIT", "CLOSE_WAIT", "LAST_ACK", "CLOSED",
}

func (s State) String() string {
	if int(s) < len(stateNames) {
		return stateNames[s]
	}
	return fmt.Sprintf("State(%d)", uint8(s))
}
