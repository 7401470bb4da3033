package cephwire

import "testing"

var held = numbers{clientCookie: 1, serverCookie: 2, peerGlobalSeq: 10, connectSeq: 5}

func TestJudgeReconnect(t *testing.T) {
	request := func(cookie, globalSeq, connectSeq uint64) reconnect {
		return reconnect{clientCookie: cookie, serverCookie: 99, globalSeq: globalSeq, connectSeq: connectSeq}
	}
	for name, c := range map[string]struct {
		now     standing
		request reconnect
		want    verdict
	}{
		"being replaced":           {standing{numbers: held, replacing: true}, request(1, 11, 6), verdict{answer: tagRetryGlobal, seq: 10}},
		"other cookie":             {standing{numbers: held}, request(3, 11, 6), verdict{answer: tagReset}},
		"other cookie, resetcheck": {standing{numbers: held, resetCheck: true}, request(3, 11, 6), verdict{answer: tagReset, full: true}},
		"half open":                {standing{numbers: numbers{clientCookie: 1}, resetCheck: true}, request(1, 11, 6), verdict{answer: tagReset}},
		"old dial":                 {standing{numbers: held}, request(1, 9, 6), verdict{answer: tagRetryGlobal, seq: 10}},
		"old attempt":              {standing{numbers: held}, request(1, 11, 4), verdict{answer: tagRetry, seq: 5}},
		"crossed, from above":      {standing{numbers: held}, request(1, 11, 5), verdict{answer: tagWait}},
		"crossed, from below":      {standing{numbers: held, callerLower: true}, request(1, 11, 5), verdict{take: true}},
		"crossed, at a server":     {standing{numbers: held, server: true}, request(1, 11, 5), verdict{take: true}},
		"next attempt":             {standing{numbers: held}, request(1, 10, 6), verdict{take: true}},
	} {
		if got := c.now.judgeReconnect(&c.request); got != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestJudgeIdent(t *testing.T) {
	opening, clocked := numbers{clientCookie: 1}, held
	clocked.peerGlobalSeq += clockedSeq
	for name, c := range map[string]struct {
		now     standing
		request ident
		want    verdict
	}{
		"being replaced":         {standing{numbers: held, replacing: true}, ident{cookie: 1, globalSeq: 11}, verdict{answer: tagWait}},
		"old dial":               {standing{numbers: held}, ident{cookie: 3, globalSeq: 9}, verdict{}},
		"restarted":              {standing{numbers: held, dialling: true}, ident{cookie: 3, globalSeq: 11}, verdict{take: true, restarted: true}},
		"Ceph restarted":         {standing{numbers: held, seeking: true}, ident{cookie: 3, globalSeq: 1}, verdict{take: true, restarted: true}},
		"old dial, by the clock": {standing{numbers: clocked, seeking: true}, ident{cookie: 3, globalSeq: clockedSeq}, verdict{}},
		"answer was lost":        {standing{numbers: held, dialling: true}, ident{cookie: 1, globalSeq: 11}, verdict{take: true}},
		"between our dials":      {standing{numbers: opening}, ident{cookie: 3}, verdict{take: true}},
		"crossed, from below":    {standing{numbers: opening, dialling: true, callerLower: true}, ident{cookie: 3}, verdict{take: true}},
		"crossed, at a server":   {standing{numbers: opening, dialling: true, server: true}, ident{cookie: 3}, verdict{take: true}},
		"crossed, from above":    {standing{numbers: opening, dialling: true}, ident{cookie: 3}, verdict{answer: tagWait}},
	} {
		if got := c.now.judgeIdent(&c.request); got != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
