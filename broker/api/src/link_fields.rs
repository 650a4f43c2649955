//! The fields of the Shovel and Federation kinds, each with the key that it has in the broker's parameter.

pub type Fields = &'static [(&'static str, &'static str)];

/// The three after `reconnectDelay` are older names of later ones.
pub const SHOVEL: Fields = &[
    ("ackMode", "ack-mode"),
    ("reconnectDelay", "reconnect-delay"),
    ("deleteAfter", "delete-after"),
    ("prefetchCount", "prefetch-count"),
    ("addForwardHeaders", "add-forward-headers"),
    ("srcProtocol", "src-protocol"),
    ("srcQueue", "src-queue"),
    ("srcQueueArgs", "src-queue-args"),
    ("srcExchange", "src-exchange"),
    ("srcExchangeKey", "src-exchange-key"),
    ("srcConsumerArgs", "src-consumer-args"),
    ("srcPrefetchCount", "src-prefetch-count"),
    ("srcDeleteAfter", "src-delete-after"),
    ("destProtocol", "dest-protocol"),
    ("destQueue", "dest-queue"),
    ("destQueueArgs", "dest-queue-args"),
    ("destExchange", "dest-exchange"),
    ("destExchangeKey", "dest-exchange-key"),
    ("destPublishProperties", "dest-publish-properties"),
    ("destAddForwardHeaders", "dest-add-forward-headers"),
    ("destAddTimestampHeader", "dest-add-timestamp-header"),
];

pub const FEDERATION: Fields = &[
    ("ackMode", "ack-mode"),
    ("reconnectDelay", "reconnect-delay"),
    ("prefetch-count", "prefetch-count"),
    ("trustUserId", "trust-user-id"),
    ("exchange", "exchange"),
    ("maxHops", "max-hops"),
    ("expires", "expires"),
    ("messageTTL", "message-ttl"),
    ("queueType", "queue-type"),
    ("resourceCleanupMode", "resource-cleanup-mode"),
    ("queue", "queue"),
];

/// The keys of `uriSecret`.
pub const SHOVEL_URIS: Fields = &[("srcUri", "src-uri"), ("destUri", "dest-uri")];
pub const FEDERATION_URIS: Fields = &[("uri", "uri")];
