//go:build !tls

package main

import (
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const (
	hasTLS    = false
	undecided = primitive.UnknowState
)

// The type of an option cannot be named from outside, so these are options that change nothing.

func producerTLS(bool) producer.Option { return producer.WithInterceptor() }

func consumerTLS(bool) consumer.Option { return consumer.WithInterceptor() }
