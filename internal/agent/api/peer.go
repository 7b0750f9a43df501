package api

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"
)

// Each client has limits of its own, so that no user can crowd out Slurm's health check or a scrape.
const (
	maxPeerConnections = 64
	// maxConnections does not count root's.
	maxConnections = 512
	maxPeers       = 4096
	burstSeconds   = 2
)

// peer is a client: a user on the Unix socket, or an address.
type peer struct {
	local bool
	uid   uint32
	addr  netip.Addr
}

func identify(c net.Conn) (peer, error) {
	switch c := c.(type) {
	case *net.TCPConn:
		return peer{addr: c.RemoteAddr().(*net.TCPAddr).AddrPort().Addr()}, nil
	case *net.UnixConn:
		raw, err := c.SyscallConn()
		if err != nil {
			return peer{}, err
		}
		var cred *unix.Ucred
		var credErr error
		err = raw.Control(func(fd uintptr) { cred, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
		if err := errors.Join(err, credErr); err != nil {
			return peer{}, err
		}
		return peer{local: true, uid: cred.Uid}, nil
	}
	return peer{}, errors.ErrUnsupported
}

type peerKey struct{}

func withPeer(ctx context.Context, c net.Conn) context.Context {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return context.WithValue(ctx, peerKey{}, c.(*conn).peer)
}

// peerOf returns the client of a request. An unknown one is not local, and so may only read.
func peerOf(ctx context.Context) peer {
	p, _ := ctx.Value(peerKey{}).(peer)
	return p
}

// peers counts what each client uses.
type peers struct {
	mu    sync.Mutex
	total int
	usage map[peer]*usage
}

type usage struct {
	connections int
	requests    *rate.Limiter
}

func (ps *peers) admit(p peer) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if len(ps.usage) >= maxPeers {
		maps.DeleteFunc(ps.usage, func(_ peer, u *usage) bool { return u.connections == 0 })
	}
	if ps.usage[p] == nil {
		ps.usage[p] = &usage{}
	}
	u := ps.usage[p]
	if u.connections >= maxPeerConnections || ps.total >= maxConnections && p != (peer{local: true}) {
		return false
	}
	u.connections++
	ps.total++
	return true
}

func (ps *peers) release(p peer) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.usage[p].connections--
	ps.total--
}

func (ps *peers) allow(p peer, perSecond int) bool {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	u := ps.usage[p]
	if u == nil {
		return false // its connection has closed
	}
	if u.requests == nil || u.requests.Limit() != rate.Limit(perSecond) {
		u.requests = rate.NewLimiter(rate.Limit(perSecond), burstSeconds*perSecond)
	}
	return u.requests.Allow()
}

// gate is a listener that identifies its clients, and hangs up on those past their limit.
type gate struct {
	net.Listener
	peers *peers
}

func (g gate) Accept() (net.Conn, error) {
	for {
		c, err := g.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if p, err := identify(c); err == nil && g.peers.admit(p) {
			return &conn{c, p, sync.OnceFunc(func() { g.peers.release(p) })}, nil
		}
		_ = c.Close()
	}
}

type conn struct {
	net.Conn
	peer    peer
	release func()
}

func (c *conn) Close() error {
	c.release()
	return c.Conn.Close()
}

// CloseWrite lets net/http end a refusal before it drops the unread request, which resets the connection.
func (c *conn) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }
