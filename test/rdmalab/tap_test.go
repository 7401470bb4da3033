package rdmalab

import (
	"sync/atomic"

	"github.com/goxio/goxio/internal/verbs"
)

// A tap is a Provider that passes everything on, and lets a test see or change some of it.
type tap struct {
	verbs.Provider
	onEvent    func(*verbs.Event)
	onParams   func(*verbs.ConnParams)
	onLimits   func(*verbs.Limits)
	onRegister func(verbs.Region, verbs.Access)
	onPost     func(*verbs.SendRequest)
}

type (
	tapManager struct {
		verbs.Manager
		*tap
	}
	tapID struct {
		verbs.ID
		*tap
	}
	tapDevice struct {
		verbs.Device
		*tap
	}
	tapQP struct {
		verbs.QP
		*tap
	}
)

// tapped returns the Lab as it looks through p.
func (l *Lab) tapped(p *tap) *Lab {
	seen := *l
	p.Provider, seen.Provider = l.Provider, p
	return &seen
}

func (l *Lab) withoutWindows() *Lab {
	seen := l.tapped(&tap{onLimits: func(limits *verbs.Limits) { limits.Windows = false }})
	seen.Windows = false
	return seen
}

// metered also counts the bytes of SENDs that are small enough to be packets, and so were copied.
func (l *Lab) metered() (*Lab, *atomic.Int64) {
	copied := new(atomic.Int64)
	return l.tapped(&tap{onPost: func(r *verbs.SendRequest) {
		if r.Op == verbs.OpSend && len(r.Segments) > 0 && len(r.Segments[0].Bytes) <= packetSize {
			copied.Add(int64(len(r.Segments[0].Bytes)))
		}
	}}), copied
}

func (p *tap) wrap(id verbs.ID) verbs.ID {
	if id == nil {
		return nil
	}
	return tapID{id, p}
}

func (p *tap) Open(onEvent func(verbs.Event)) (verbs.Manager, error) {
	m, err := p.Provider.Open(func(e verbs.Event) {
		e.ID, e.Listener = p.wrap(e.ID), p.wrap(e.Listener)
		if p.onEvent != nil {
			p.onEvent(&e)
		}
		onEvent(e)
	})
	return tapManager{m, p}, err
}

func (m tapManager) NewID() (verbs.ID, error) {
	id, err := m.Manager.NewID()
	return m.wrap(id), err
}

func (p *tap) params(params verbs.ConnParams) verbs.ConnParams {
	if p.onParams != nil {
		p.onParams(&params)
	}
	return params
}

func (id tapID) Connect(p verbs.ConnParams) error { return id.ID.Connect(id.params(p)) }
func (id tapID) Accept(p verbs.ConnParams) error  { return id.ID.Accept(id.params(p)) }

func (id tapID) OpenDevice(onEvent func(verbs.DeviceEvent)) (verbs.Device, error) {
	d, err := id.ID.OpenDevice(onEvent)
	if err != nil {
		return nil, err
	}
	return tapDevice{d, id.tap}, nil
}

func (id tapID) CreateQP(d verbs.Device, cfg verbs.QPConfig) (verbs.QP, error) {
	qp, err := id.ID.CreateQP(d.(tapDevice).Device, cfg)
	if err != nil {
		return nil, err
	}
	return tapQP{qp, id.tap}, nil
}

func (d tapDevice) Limits() verbs.Limits {
	limits := d.Device.Limits()
	if d.onLimits != nil {
		d.onLimits(&limits)
	}
	return limits
}

func (d tapDevice) Register(memory []byte, access verbs.Access) (verbs.Region, error) {
	region, err := d.Device.Register(memory, access)
	if err == nil && d.onRegister != nil {
		d.onRegister(region, access)
	}
	return region, err
}

func (q tapQP) PostSend(requests []verbs.SendRequest) (int, error) {
	for i := range requests {
		if q.onPost != nil {
			q.onPost(&requests[i])
		}
	}
	return q.QP.PostSend(requests)
}
