-- Asks for random applications at a steady pace. The arguments are their number, and each connection's pause in ms.
local applications, pause

function init(args)
  applications, pause = tonumber(args[1]), tonumber(args[2])
end

function request()
  return wrk.format("GET", "/", {Host = "app-" .. math.random(0, applications - 1) .. ".example.com"})
end

function delay()
  return pause
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout + errors.status
  print(string.format('{"requests": %d, "failed": %d, "p99": %d}', summary.requests, failed, latency:percentile(99)))
end
