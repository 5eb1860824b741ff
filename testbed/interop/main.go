// Command interop POSTs to the testbed with net/http until it is refused, and prints the id of each
// request that was answered. Any other end of a request that was sent is a failure.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

const clients = 32

func main() {
	http2 := flag.Bool("http2", false, "speak HTTP/2 in place of HTTP/1.1")
	flag.Parse()

	var protocols http.Protocols
	protocols.SetHTTP1(!*http2)
	protocols.SetHTTP2(*http2)
	protocols.SetUnencryptedHTTP2(*http2)
	client := &http.Client{Transport: &http.Transport{Protocols: &protocols, MaxIdleConnsPerHost: clients}}

	var ids atomic.Int64
	var running sync.WaitGroup
	for range clients {
		running.Add(1)
		go func() {
			defer running.Done()
			for {
				id := ids.Add(1)
				err := order(client, fmt.Sprintf("%s/work?ms=%d&id=%d", flag.Arg(0), id%20, id))
				if errors.Is(err, syscall.ECONNREFUSED) {
					return
				} else if wasNeverSent(err) {
					continue
				} else if err != nil {
					log.Fatal(err)
				}
				fmt.Println(id)
			}
		}()
	}
	running.Wait()
}

// wasNeverSent tells whether net/http gave up moving a request to another connection, which it
// tries only for one that it has not written. That happens when GOAWAY comes just after it has
// chosen a connection. The error is not exported.
func wasNeverSent(err error) bool {
	return err != nil && strings.HasSuffix(err.Error(), "cannot rewind body after connection loss")
}

func order(client *http.Client, url string) error {
	// Hiding the reader's type keeps net/http from sending a body that it has begun a second time.
	response, err := client.Post(url, "text/plain", io.NopCloser(strings.NewReader("order")))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && string(body) != "done" {
		err = fmt.Errorf("%s: %s %q", url, response.Status, body)
	}
	return err
}
