// Command peer-hertz is a Hertz server with its defaults: Spin handles signals and the shutdown.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/cloudwego/hertz/pkg/app"
	"github.com/cloudwego/hertz/pkg/app/server"
	"github.com/cloudwego/hertz/pkg/common/hlog"
	"github.com/cloudwego/hertz/pkg/protocol/sse"
)

var ledger = io.Discard

func main() {
	if path := os.Getenv("LEDGER"); path != "" {
		file, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
		if err != nil {
			log.Fatal(err)
		}
		ledger = file
	}
	hlog.SetLevel(hlog.LevelInfo)
	h := server.Default(server.WithHostPorts(cmp.Or(os.Getenv("LISTEN"), "127.0.0.1:8080")))
	h.Any("/work", work)
	h.GET("/events", events)
	h.GET("/readyz", probe)
	h.GET("/livez", probe)
	h.Spin()
}

func work(_ context.Context, c *app.RequestContext) {
	if ms, err := strconv.Atoi(c.Query("ms")); err == nil {
		time.Sleep(time.Duration(ms) * time.Millisecond)
	}
	if id := c.Query("id"); id != "" {
		if _, err := fmt.Fprintln(ledger, id); err != nil {
			c.AbortWithMsg(err.Error(), http.StatusInternalServerError)
			return
		}
	}
	c.String(http.StatusOK, "done")
}

func events(_ context.Context, c *app.RequestContext) {
	stream := sse.NewWriter(c)
	defer stream.Close()
	for stream.WriteEvent("", "", []byte("tick")) == nil {
		time.Sleep(100 * time.Millisecond)
	}
}

func probe(_ context.Context, c *app.RequestContext) {
	c.String(http.StatusOK, "ok")
}
