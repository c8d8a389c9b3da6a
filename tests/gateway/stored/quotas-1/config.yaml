rate_limits:
  bucket: {rate: 20/day, algorithm: token_bucket, key: header:User}
  fixed: {rate: 20/month, key: header:User}
  sliding: {rate: 20/h, algorithm: sliding_window, key: header:User}
routes:
  bucket: {path: /bucket, respond: {}, rate_limits: bucket}
  fixed: {path: /fixed, respond: {}, rate_limits: fixed}
  sliding: {path: /sliding, respond: {}, rate_limits: sliding}
