package daemon_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"github.com/gpuagent/gpuagent/core"
	"github.com/gpuagent/gpuagent/internal/apptest"
)

func wantAnswer(t *testing.T, what string, got apptest.Response, code int, phrase string) {
	t.Helper()
	if got.Code != code || !strings.Contains(got.Body, phrase) {
		t.Errorf("%.80s: %d %.300s; want %d with %q", what, got.Code, got.Body, code, phrase)
	}
}

func TestABadRequestIsRefusedAndClearsNothing(t *testing.T) {
	r := newRig(t)
	r.log("fatal")
	r.start("")
	for _, test := range []struct {
		request string
		code    int
		phrase  string
	}{
		{"GET /v2", 404, "openapi.yaml"},
		{"GET /v1/clear", 405, "takes POST"},
		{"GET /v1/events?limit=1001", 400, "from 1 to 1000"},
		{"GET /v1/events?after=-1", 400, "after="},
		{"GET /v1/plan?rank=2", 400, "want ranks,"},
		{"GET /v1/plan?ranks=99999", 400, "from 1 to 1024"},
		{"GET /v1/plan?cores_per_rank=500", 422, "no placement"},
		{"GET /?" + strings.Repeat("a", 30<<10), 431, ""},
		{"POST /v1/clear?subject=other", 400, "no query"},
		{`POST /v1/clear {"check":["site.dial"]}`, 400, "unknown field"},
		{`POST /v1/clear {"checks":["site.dail"]}`, 400, "no such check"},
		{`POST /v1/clear {}{"subject":"other"}`, 400, "more follows"},
		{`POST /v1/clear {"subject":"other"`, 400, "unexpected EOF"},
		{`POST /v1/clear {"subject":"` + strings.Repeat("a", 70<<10), 413, "64 KiB"},
		{`POST /v1/check {"checks":[` + strings.Repeat(`"site",`, 1024) + `"site"]}`, 400, "1024 names"},
	} {
		words := append(strings.Fields(test.request), "")
		wantAnswer(t, test.request, r.Ask(words[0], words[1], words[2]), test.code, test.phrase)
	}
	r.sample("fatal fail/latched")
}

func TestRequestsPastTheRateWait(t *testing.T) {
	r := newRig(t).start("agent: {requests_per_second: 2}")
	var got apptest.Response
	for i := 0; i < 200 && got.Code != http.StatusTooManyRequests; i++ {
		got = r.Ask("GET", "/healthz", "")
	}
	wantAnswer(t, "a burst", got, 429, "agent.requests_per_second")
	apptest.Eventually(t, "requests are taken again", func() bool { return r.Ask("GET", "/healthz", "").Code == http.StatusOK })
}

func TestTCPHasTLSAndPasswordsAndOnlyReads(t *testing.T) {
	// It lends its certificate for 127.0.0.1, and a client that trusts it.
	lender := httptest.NewTLSServer(http.NotFoundHandler())
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	must(t, err)
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	must(t, err)
	dir := t.TempDir()
	apptest.File(t, dir, "cert", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})))
	apptest.File(t, dir, "key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	web := apptest.File(t, dir, "web.yaml", fmt.Sprintf("tls_server_config: {cert_file: cert, key_file: key}\nbasic_auth_users: {ops: %s}", hash))

	r := newRig(t).start(`agent: {web: {listen_address: ["127.0.0.1:0"], config_file: ` + web + "}}")
	ask := func(method, user, path string) apptest.Response {
		return apptest.Ask(t, lender.Client(), method, "https://"+user+r.Address()+path, "")
	}
	wantAnswer(t, "a scrape", ask("GET", "ops:secret@", "/metrics"), 200, "gpuagent_node_status")
	wantAnswer(t, "no password", ask("GET", "", "/metrics"), 401, "")
	wantAnswer(t, "a wrong password", ask("GET", "ops:other@", "/"), 401, "")
	wantAnswer(t, "a clear", ask("POST", "ops:secret@", "/v1/clear"), 403, "TCP is read-only")
	wantAnswer(t, "no TLS", r.Ask("GET", "http://"+r.Address()+"/metrics", ""), 400, "HTTPS")
	wantAnswer(t, "the socket", r.Ask("POST", "/v1/check", ""), 200, "findings")
}

func TestAPluginsTextStaysTextInThePageAndTheLog(t *testing.T) {
	const markup = `"><script>x</script>`
	r := newRig(t)
	r.dial.Store(&core.Finding{Status: core.Warn, Subject: markup, Message: markup + "\n[ERROR] \x1b[2J", Fix: markup, Action: markup})
	page := r.start("").Ask("GET", "/", "")
	wantAnswer(t, "the page", page, 200, "&#34;&gt;&lt;script&gt;x")
	if strings.Contains(page.Body, "<script") || !strings.HasPrefix(page.Header.Get("Content-Security-Policy"), "default-src 'none'") {
		t.Errorf("the page: %v\n%s", page.Header, page.Body)
	}
	if log := r.Log(); strings.Contains(log, "\x1b") || strings.Contains(log, "\n[ERROR]") || !strings.Contains(log, "[ERROR]") {
		t.Errorf("the log: %q", log)
	}
}

func TestEveryRouteAnswersDuringReloads(t *testing.T) {
	r := newRig(t)
	r.dial.Store(fault())
	r.start("agent: {interval: 10ms, readings_interval: 10ms, fail_after: 1, requests_per_second: 100000}")
	var clients sync.WaitGroup
	for _, request := range []string{"GET /", "GET /metrics", "GET /v1/events", "GET /v1/status", "POST /v1/check", "POST /v1/clear"} {
		clients.Go(func() {
			method, path, _ := strings.Cut(request, " ")
			for range 30 {
				wantAnswer(t, request, r.Ask(method, path, ""), 200, "")
			}
		})
	}
	for range 20 {
		r.reloads <- syscall.SIGHUP
	}
	clients.Wait()
	r.sample("gpu fail")
}
