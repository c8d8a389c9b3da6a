-- The token bucket and the leaky bucket; policy/limiter/bucket.rs explains the arithmetic.
-- A state is the debt in ticks, as of the time that it was loaded for.
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local pack, unpack_at = struct.pack, struct.unpack
local LONGEST_DEBT = 3660 * 86400e6

local bucket = {}

function bucket.rule(kind, ticks_per_micro, ticks_per_token, burst, patience)
  return { leaky = kind == 2, per_micro = ticks_per_micro, per_token = ticks_per_token, burst = burst, patience = patience }
end

function bucket.load(rule, saved, position, saved_at, now)
  return { debt = max(0, unpack_at('<d', saved, position) - (now - saved_at) * rule.per_micro) }
end

function bucket.save(state)
  return pack('<d', state.debt)
end

local function deepest_debt(rule)
  return 2 * rule.burst * rule.per_token + (rule.leaky and 0 or rule.patience)
end

function bucket.export(rule, state)
  local lawful = min(state.debt, deepest_debt(rule))
  return lawful / rule.per_token, nil, nil, (state.debt - lawful) / rule.per_token
end

function bucket.import(rule, units)
  return { debt = min(floor(units * rule.per_token + 0.5), deepest_debt(rule)) }
end

function bucket.overdraw(rule, state, _, cost)
  local most = max(min(LONGEST_DEBT * rule.per_micro, 2 ^ 62), deepest_debt(rule))
  state.debt = min(state.debt + floor(cost * rule.per_token + 0.5), most)
end

function bucket.judge(rule, state, _, cost)
  local debt, price = state.debt, min(cost, rule.burst) * rule.per_token
  local room = rule.burst * rule.per_token - price
  local highest, wait = room + rule.patience, max(0, debt - room)
  if rule.leaky then
    highest, wait = min(room, rule.patience), debt
  end
  if debt > highest then
    return false, ceil((debt - highest) / rule.per_micro)
  end
  local remaining = floor(max(0, room - debt) / rule.per_token)
  return true, ceil(wait / rule.per_micro), remaining, ceil((debt + price) / rule.per_micro)
end

function bucket.charge(rule, state, _, _, cost)
  state.debt = state.debt + min(cost, rule.burst) * rule.per_token
end

function bucket.refund(rule, state, _, _, cost)
  state.debt = max(0, state.debt - min(cost, rule.burst) * rule.per_token)
end

function bucket.refund_latest(rule, state, now, cost)
  bucket.refund(rule, state, now, now, cost)
end

function bucket.idle_in(rule, state)
  return ceil(state.debt / rule.per_micro)
end

