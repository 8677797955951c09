//go:build tls

package main

import (
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const (
	hasTLS = true
	// The two versions misspell it differently.
	undecided = primitive.UnkonwnState
)

// Both flip one switch, which holds for all later connections of the process.
var (
	producerTLS = producer.WithTls
	consumerTLS = consumer.WithTls
)
