openapi: 3.1.0
info:
  title: Tidegate's admin API
  description: >-
    With `admin.token` in the config, every path under /api needs it as a bearer token. Without one, those paths answer
    only a direct loopback client. A request from another origin is always refused.
security: [{token: []}, {}]
x-parts:
  name: &name {name: name, in: path, required: true, schema: {type: string}}
  id: &id {name: id, in: path, required: true, schema: {type: integer, minimum: 1}}
  after-id: &after-id {name: after, in: query, description: Only IDs above this one., schema: {type: integer, minimum: 0}}
  problem: &problem
    description: Nothing was changed; `detail` says why.
    content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
  object: &object
    "200": {description: Done., content: {application/json: {schema: {type: object}}}}
    default: *problem
  list: &list
    "200": {description: Oldest first., content: {application/json: {schema: {type: array, items: {type: object}}}}}
    default: *problem
  changed: &changed
    "200":
      description: Its entry in /api/status, and `saved`, which is false if the change will not outlast a restart.
      content: {application/json: {schema: {type: object}}}
    default: *problem
  overridden: &overridden
    "200":
      description: >-
        Its entry in /api/status; `saved`, which is false if the change will not outlast a restart; the override's new
        `version`; and `previous`, the body of the PUT that undoes the change, or null if a DELETE does. A dry run gives
        only `effects` and the current `version`.
      content: {application/json: {schema: {type: object}}}
    default: *problem
  dry-run: &dry-run {name: dry_run, in: query, description: "Change nothing, and say what would change.", schema: {type: boolean}}
  conditions: &conditions
    - *dry-run
    - {name: If-Match, in: header, description: Answer 412 unless the override is still at this `version`., schema: {type: string}}
  merge-patch: &merge-patch
    required: true
    description: The fields of a PUT. Those left out stay as they are, and null removes one.
    content: {application/json: {schema: {type: object}}}
  find-letters: &find-letters {name: find, in: query, description: "Only those whose #ID, route, method, path or reason contains this.", schema: {type: string}}
  text: &text
    "200": {description: Plain text., content: {text/plain: {schema: {type: string}}}}
  ttl: &ttl {type: string, description: "How long the override lasts; by default, until it is deleted.", examples: [15m]}
paths:
  /healthz:
    get: {operationId: health, summary: The process is alive, security: [], responses: *text}
  /readyz:
    get:
      operationId: readiness
      summary: The gateway takes new requests
      security: []
      responses: {"200": {description: It does.}, "503": {description: It is draining.}}
  /metrics:
    get: {operationId: metrics, summary: Metrics for Prometheus, security: [], responses: *text}
  /api/openapi.json:
    get: {operationId: description, summary: This description, responses: *object}
  /api/status:
    get:
      operationId: status
      summary: The live state of routes, upstreams, limits, breakers, flags, stores, rule sources, the queue and the fleet
      parameters:
        - name: most
          in: query
          description: >-
            Of routes, upstreams, limits, breakers and flags, list at most this many of each: those that most need
            attention. `matches` counts them all.
          schema: {type: integer, minimum: 0}
        - {name: find, in: query, description: "Only those whose name contains this. Routes also match by path, host or upstream, and upstreams by server.", schema: {type: string}}
      responses: *object
  /api/findings:
    get:
      operationId: findings
      summary: "What is wrong and why: a `verdict`, the `recent` rates, and the `findings`, worst first"
      parameters: [{name: most, in: query, description: Only this many. `count` counts them all., schema: {type: integer, minimum: 0}}]
      responses: *object
  /api/events:
    get:
      operationId: events
      summary: "The last 1,000 changes: what, when and by whom"
      parameters: [*after-id]
      responses: *list
  /api/traffic:
    get:
      operationId: traffic
      summary: Requests by outcome, and p50, p99 and p99.9, for each second of the last ten minutes
      parameters:
        - {name: after, in: query, description: Only seconds after this Unix time., schema: {type: integer, minimum: 0}}
        - {name: route, in: query, description: Only this route beside the total., schema: {type: string}}
      responses: *list
  /api/forecast:
    get:
      operationId: forecast
      summary: For each busy route, its recent and its expected requests per second, by Unix time
      parameters:
        - {name: route, in: query, description: Only this route., schema: {type: string}}
        - {name: most, in: query, description: Only this many of the busiest., schema: {type: integer, minimum: 0}}
      responses: *object
  /api/reload:
    post: {operationId: reload, summary: Read the config again; a bad one is answered 422 with its errors, responses: *object}
  /api/flags/{name}:
    parameters: [*name]
    get: {operationId: flag, summary: Its live state and its override, responses: *object}
    put:
      operationId: overrideFlag
      parameters: *conditions
      summary: Override a flag; `enabled` also sets its triggers aside
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              anyOf: [{required: [enabled]}, {required: [percent]}]
              properties: {enabled: {type: boolean}, percent: {type: number, minimum: 0, maximum: 100}, ttl: *ttl}
      responses: *overridden
    patch: {operationId: patchFlag, summary: Change part of the override, parameters: *conditions, requestBody: *merge-patch, responses: *overridden}
    delete: {operationId: restoreFlag, summary: Back to the file, parameters: *conditions, responses: *overridden}
  /api/rate_limits/{name}:
    parameters: [*name]
    get: {operationId: limit, summary: Its live state and its override, responses: *object}
    put:
      operationId: overrideLimit
      parameters: *conditions
      summary: Override a limit; a burst that is not given keeps its proportion to the rate
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              anyOf: [{required: [rate]}, {required: [burst]}, {required: [tiers]}]
              properties:
                rate: {type: string, examples: [100/s]}
                burst: {type: integer, minimum: 1}
                tiers: {type: object, description: A rate for each tier that is to change., additionalProperties: {type: string}}
                ttl: *ttl
      responses: *overridden
    patch: {operationId: patchLimit, summary: Change part of the override, parameters: *conditions, requestBody: *merge-patch, responses: *overridden}
    delete: {operationId: restoreLimit, summary: Back to the file, parameters: *conditions, responses: *overridden}
  /api/rate_limits/{name}/counter:
    parameters:
      - *name
      - {name: key, in: query, description: "One value for each part of the limit's key, in order.", schema: {type: array, items: {type: string}}}
      - {name: address, in: query, description: In the place of a value that the caller does not send., schema: {type: string}}
      - {name: id, in: query, description: "In the place of all values: an ID from the limit's `most_refused`.", schema: {type: string}}
    get: {operationId: counter, summary: What one caller has left, responses: *object}
    delete: {operationId: resetCounter, summary: Give one caller a full allowance, responses: *object}
  /api/usage:
    get:
      operationId: usage
      summary: "Each caller's use of a limit with `usage: true`, by UTC day"
      parameters:
        - {name: limit, in: query, description: It can be left out if only one limit records usage., schema: {type: string}}
        - {name: from, in: query, description: "By default, the first of the month.", schema: {type: string, format: date}}
        - {name: to, in: query, description: "By default, today.", schema: {type: string, format: date}}
        - {name: format, in: query, schema: {enum: [json, csv], default: json}}
        - {name: local, in: query, description: Leaves out the other gateways., schema: {type: boolean}}
      responses: *object
  /api/circuit_breakers/{name}:
    parameters: [*name]
    get: {operationId: breaker, summary: Its live state and its override, responses: *object}
    put:
      operationId: forceBreaker
      parameters: *conditions
      summary: Hold a breaker open or closed
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [state]
              properties: {state: {enum: [open, closed]}, ttl: *ttl}
      responses: *overridden
    patch: {operationId: patchBreaker, summary: Change part of the override, parameters: *conditions, requestBody: *merge-patch, responses: *overridden}
    delete: {operationId: releaseBreaker, summary: Back to the file, parameters: *conditions, responses: *overridden}
  /api/circuit_breakers/{name}/reset:
    parameters: [*name]
    post: {operationId: resetBreaker, summary: "Close a breaker, clear its counts and end its override", responses: *changed}
  /api/cache:
    delete:
      operationId: purgeCache
      summary: Drop this gateway's cached and stale copies
      parameters:
        - {name: url, in: query, schema: {type: string}, description: "Only those of this URL's host and path, whatever their query."}
      responses: *object
  /api/routes/{name}/canary:
    parameters: [*name]
    put:
      operationId: setCanary
      summary: Pause, promote or roll back a route's canary; `running` resumes it, or starts a finished one afresh
      parameters: [{name: If-Match, in: header, description: Answer 412 unless it is still in this state., schema: {type: string}}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [state]
              properties: {state: {enum: [running, paused, promoted, rolled_back]}}
      responses: *object
  /api/upstreams/{name}/servers/{address}:
    parameters:
      - *name
      - {name: address, in: path, required: true, description: "The server's `address` in the status.", schema: {type: string}}
    put:
      operationId: drainServer
      summary: Send a server no new requests; it can be stopped once its `in_flight` is 0
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [drained]
              properties: {drained: {type: boolean}, ttl: *ttl}
      responses: *object
    delete: {operationId: restoreServer, summary: Put a drained server back into use, responses: *object}
  /api/queue/dead_letters:
    get:
      operationId: deadLetters
      summary: Up to 1,000 requests that could not be delivered, each with the upstream's answer
      parameters: [*after-id, *find-letters, {name: most, in: query, schema: {type: integer, minimum: 0}}]
      responses: *list
  /api/queue/dead_letters/retry:
    post:
      operationId: retryDeadLetters
      summary: Put them all back on the queue, except those that a later write has overtaken
      parameters:
        - *find-letters
        - *dry-run
        - {name: through, in: query, description: "Only IDs up to this one, which a dry run gives.", schema: {type: integer, minimum: 1}}
      responses: *object
  /api/queue/dead_letters/{id}:
    parameters: [*id]
    delete: {operationId: dropDeadLetter, summary: Give the request up and erase it, responses: *object}
  /api/queue/dead_letters/{id}/retry:
    parameters: [*id]
    post:
      operationId: retryDeadLetter
      summary: Put the request back on the queue
      parameters:
        - {name: overwrite, in: query, schema: {type: boolean}, description: Even if a later write to its resource has gone through}
      responses: *object
components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  schemas:
    Problem:
      type: object
      required: [title, status, detail]
      properties:
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        errors: {type: array, items: {type: string}}
