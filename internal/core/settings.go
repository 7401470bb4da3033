package core

// EndpointConfig returns the xio.Config of an *xio.Endpoint, with its defaults filled in,
// for wires that do not run on xio. Package xio sets it.
var EndpointConfig func(endpoint any) any
