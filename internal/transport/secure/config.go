package secure

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
)

// withDefaults returns a copy of the user's configuration with our defaults, or nil for nil.
func withDefaults(given *tls.Config) *tls.Config {
	c := given.Clone()
	if c == nil {
		return nil
	}
	c.MinVersion = max(c.MinVersion, tls.VersionTLS13)
	c.DynamicRecordSizingDisabled = true
	c.ClientAuth = cmp.Or(c.ClientAuth, tls.RequireAndVerifyClientCert)
	c.ClientCAs = cmp.Or(c.ClientCAs, c.RootCAs)
	// A ticket would let a peer pass by callbacks that may have changed their minds.
	if c.VerifyPeerCertificate != nil || c.GetConfigForClient != nil || c.GetClientCertificate != nil {
		c.SessionTicketsDisabled = true
	}
	return c
}

// Check returns why no link could be made with c, or nil.
func Check(c *tls.Config) error {
	switch {
	case c == nil:
		return errors.New("tls:// needs certificates: set Config.TLS")
	case c.MaxVersion != 0 && c.MaxVersion < tls.VersionTLS13:
		return fmt.Errorf("tls:// needs version 1.3, and MaxVersion in Config.TLS is %s", tls.VersionName(c.MaxVersion))
	}
	return checkSuites(c.CipherSuites)
}

// checkSuites refuses a choice among the suites of TLS 1.3, which crypto/tls would ignore.
func checkSuites(listed []uint16) error {
	all := []uint16{tls.TLS_AES_128_GCM_SHA256, tls.TLS_AES_256_GCM_SHA384, tls.TLS_CHACHA20_POLY1305_SHA256}
	banned := slices.DeleteFunc(slices.Clone(all), func(suite uint16) bool { return slices.Contains(listed, suite) })
	if len(banned) == 0 || len(banned) == len(all) {
		return nil
	}
	return fmt.Errorf("CipherSuites in Config.TLS leaves out %s, and crypto/tls cannot turn off a suite of TLS 1.3", tls.CipherSuiteName(banned[0]))
}

func checkServer(c *tls.Config) error {
	switch err := Check(c); {
	case err != nil:
		return err
	case len(c.Certificates) == 0 && c.GetCertificate == nil:
		return errors.New("a tls:// listener needs a certificate in Config.TLS")
	case c.ClientAuth >= tls.VerifyClientCertIfGiven && c.ClientCAs == nil:
		// The system's authorities would admit anybody with a public certificate.
		return errors.New("a tls:// listener needs the authorities of its clients: set RootCAs or ClientCAs in Config.TLS")
	}
	return nil
}

// forListener holds what GetConfigForClient returns to the same rules as base, at each handshake.
func forListener(base *tls.Config) (*tls.Config, error) {
	if base == nil || base.GetConfigForClient == nil {
		return base, checkServer(base)
	}
	c := base.Clone()
	c.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		chosen, err := base.GetConfigForClient(hello)
		if err != nil {
			return nil, err
		}
		chosen = withDefaults(inherit(cmp.Or(chosen, base), base))
		if err := checkServer(chosen); err != nil {
			return nil, fmt.Errorf("after GetConfigForClient: %w", err)
		}
		return chosen, nil
	}
	return c, Check(base)
}

// inherit fills in the demands on a client that chosen leaves unset. crypto/tls would drop them.
func inherit(chosen, base *tls.Config) *tls.Config {
	c := chosen.Clone()
	c.SessionTicketsDisabled = true
	c.ClientAuth = cmp.Or(c.ClientAuth, base.ClientAuth)
	c.ClientCAs = cmp.Or(c.ClientCAs, base.ClientCAs)
	if base.ClientCAs == base.RootCAs { // base names no authorities for clients alone
		c.ClientCAs = cmp.Or(chosen.ClientCAs, chosen.RootCAs, base.ClientCAs)
	}
	if c.VerifyPeerCertificate == nil {
		c.VerifyPeerCertificate = base.VerifyPeerCertificate
	}
	if c.VerifyConnection == nil {
		c.VerifyConnection = base.VerifyConnection
	}
	if c.CurvePreferences == nil {
		c.CurvePreferences = base.CurvePreferences
	}
	return c
}
