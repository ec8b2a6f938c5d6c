package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

func isLocal(address net.Addr) bool {
	tcp, ok := address.(*net.TCPAddr)
	return !ok || tcp.IP.IsLoopback()
}

// admit returns why a request may not be answered, if it may not.
func (s *Server) admit(r *http.Request, public bool) error {
	asPost := *r // The check would let a page read with GET.
	asPost.Method = http.MethodPost
	if new(http.CrossOriginProtection).Check(&asPost) != nil {
		return failure(http.StatusForbidden, "", "requests from the web pages of other origins are refused")
	}
	local, connected := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	switch scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " "); {
	case public:
	case s.key != "":
		got, want := sha256.Sum256([]byte(strings.TrimSpace(key))), sha256.Sum256([]byte(s.key))
		if subtle.ConstantTimeCompare(got[:], want[:]) != 1 || !strings.EqualFold(scheme, "Bearer") {
			return failure(http.StatusUnauthorized, "invalid_api_key", `the API key is missing or wrong; send it as "Authorization: Bearer KEY"`)
		}
	case !s.open && connected && (!isLocal(local) || !namesThisMachine(r.Host)):
		return failure(http.StatusForbidden, "", "without an API key, the server answers only on loopback, and as localhost or by its address")
	}
	return nil
}

// namesThisMachine is false of any name that a web page could have pointed at loopback, which would give the page the server's origin.
func namesThisMachine(host string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	_, err := netip.ParseAddr(name)
	return err == nil || name == "localhost" || strings.HasSuffix(name, ".localhost")
}
