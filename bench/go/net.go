package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

func echo(n int) (time.Duration, string) {
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	go serve(ln, func(c net.Conn) {
		buf := make([]byte, 64)
		for {
			if _, err := io.ReadFull(c, buf); err != nil {
				return
			}
			must(c.Write(buf))
		}
	})
	start := time.Now()
	check(fanOut(tasks, func(int) (count int) {
		c := must(net.Dial("tcp", ln.Addr().String()))
		defer c.Close()
		out, in := make([]byte, 64), make([]byte, 64)
		for range n / tasks {
			count++
			binary.LittleEndian.PutUint64(out, uint64(count))
			must(c.Write(out))
			must(io.ReadFull(c, in))
			check(int(binary.LittleEndian.Uint64(in)), count)
		}
		return
	}), n)
	return time.Since(start), ""
}

func tail(int) (time.Duration, string) {
	serve(listen(), func(c net.Conn) {
		buf := make([]byte, 8)
		for {
			if _, err := io.ReadFull(c, buf); err != nil {
				return
			}
			binary.LittleEndian.PutUint64(buf, burn(int(binary.LittleEndian.Uint64(buf))))
			must(c.Write(buf))
		}
	})
	panic("unreachable")
}

func plainHTTP(int) (time.Duration, string) {
	reply := []byte(response)
	serve(listen(), func(c net.Conn) {
		buf := make([]byte, page)
		for used := 0; used < len(buf); {
			got, err := c.Read(buf[used:])
			if err != nil {
				return
			}
			if used += got; bytes.HasSuffix(buf[:used], []byte("\r\n\r\n")) {
				if _, err := c.Write(reply); err != nil {
					return
				}
				used = 0
			}
		}
	})
	panic("unreachable")
}

func netHTTP(int) (time.Duration, string) {
	panic(http.Serve(listen(), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		io.WriteString(w, body)
	})))
}

func listen() net.Listener {
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("listening on http://%s\n", ln.Addr())
	return ln
}

func serve(ln net.Listener, handle func(net.Conn)) {
	for {
		c := must(ln.Accept())
		go func() { defer c.Close(); handle(c) }()
	}
}
