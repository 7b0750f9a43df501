package api

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
)

// cmd/gpuagent's tests hold the answers to the file.
func TestTheOpenAPIFileHasEveryRouteAndNoOther(t *testing.T) {
	doc, err := openapi3.NewLoader().LoadFromData([]byte(openAPI))
	if err == nil {
		err = doc.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	described, served := map[string]string{}, map[string]string{}
	for path, item := range doc.Paths.Map() {
		for method, operation := range item.Operations() {
			var names []string
			for _, p := range operation.Parameters {
				names = append(names, p.Value.Name)
			}
			described[method+" "+path] = strings.Join(slices.Sorted(slices.Values(names)), " ")
		}
	}
	for path, r := range newHandler(nil, nil).routes {
		served[r.method+" "+path] = strings.Join(slices.Sorted(slices.Values(r.query)), " ")
	}
	if !maps.Equal(described, served) {
		t.Errorf("described: %v\nserved:    %v", described, served)
	}
}

func TestNoClientCrowdsOutAnother(t *testing.T) {
	ps := &peers{usage: map[peer]*usage{}}
	admitted := func(p peer) (n int) {
		for ps.admit(p) {
			n++
		}
		return n
	}
	user, scraper := peer{local: true, uid: 1000}, peer{addr: netip.MustParseAddr("127.0.0.1")}
	if a, b := admitted(user), admitted(scraper); a != maxPeerConnections || b != a {
		t.Errorf("admitted %d and %d connections", a, b)
	}
	for ps.allow(user, 1) {
		continue
	}
	if !ps.allow(scraper, 1) {
		t.Error("one client has used up another's requests")
	}
	for uid := range uint32(100) {
		admitted(peer{local: true, uid: 1 + uid})
	}
	if ps.total != maxConnections || !ps.admit(peer{local: true}) {
		t.Errorf("with %d connections, root has no room", ps.total)
	}
}
