-- The sliding window; see policy/limiter/sliding_window.rs. A state's log stays packed, a turn and a cost to each
-- entry, so that a decision reads only the entries that it needs.
local sliding_window = {}
local ENTRY = 16

function sliding_window.rule(_, count, length, max_wait, grain)
  return { count = count, length = length, max_wait = max_wait, grain = grain }
end

function sliding_window.load(_, saved, position)
  return { total = unpack_at('<d', saved, position), log = saved:sub(position + 8) }
end

function sliding_window.save(state)
  return pack('<d', state.total) .. state.log
end

local function forget_until(state, time)
  local first = 1
  while first < #state.log do
    local turn, cost = unpack_at('<dd', state.log, first)
    if turn > time then
      break
    end
    first, state.total = first + ENTRY, state.total - cost
  end
  if first > 1 then
    state.log = state.log:sub(first)
  end
end

local function last_entry(state)
  if #state.log > 0 then
    return unpack_at('<dd', state.log, #state.log - ENTRY + 1)
  end
end

function sliding_window.export(rule, state, now)
  forget_until(state, now - rule.length)
  return state.total, nil, state.log
end

function sliding_window.import(_, units, _, now, log)
  local total = ceil(units)
  return { total = total, log = log or (total > 0 and pack('<dd', now, total) or '') }
end

function sliding_window.judge(rule, state, now, cost)
  local turn = max(now, last_entry(state) or now)
  forget_until(state, turn - rule.length)
  local held, position = state.total + min(cost, rule.count), 1
  while held > rule.count and position < #state.log do
    local earlier, earlier_cost = unpack_at('<dd', state.log, position)
    held, turn, position = held - earlier_cost, earlier + rule.length, position + ENTRY
  end
  local wait = turn - now
  if wait > rule.max_wait then
    return false, wait - rule.max_wait
  end
  local oldest = #state.log > 0 and unpack_at('<d', state.log) or turn
  return true, wait, wait == 0 and rule.count - held or 0, oldest + rule.length - now
end

function sliding_window.charge(rule, state, now, wait, cost)
  local turn, last_turn, last_cost = now + wait, last_entry(state)
  cost = min(cost, rule.count)
  state.total = state.total + cost
  if last_turn and floor(last_turn / rule.grain) == floor(turn / rule.grain) then
    state.log = state.log:sub(1, -ENTRY - 1) .. pack('<dd', turn, last_cost + cost)
  else
    state.log = state.log .. pack('<dd', turn, cost)
  end
end

function sliding_window.overdraw(rule, state, now, cost)
  local turn = max(now, last_entry(state) or now)
  forget_until(state, turn - rule.length)
  local debt = max(0, ceil(cost) - max(0, rule.count - state.total))
  local wait = min(turn - now + ceil(debt * rule.length / rule.count), max(LONGEST_DEBT, turn - now))
  sliding_window.charge(rule, state, now, wait, ceil(cost))
end

function sliding_window.refund(rule, state, now, turn, cost)
  local position = #state.log + 1
  while position > 1 and unpack_at('<d', state.log, position - ENTRY) >= turn do
    position = position - ENTRY
  end
  if position > #state.log or turn + rule.length <= max(now, (last_entry(state))) then
    return
  end
  local entry_turn, held = unpack_at('<dd', state.log, position)
  cost = min(cost, rule.count, held)
  local entry = (cost < held or entry_turn > now) and pack('<dd', entry_turn, held - cost) or ''
  state.total = state.total - cost
  state.log = state.log:sub(1, position - 1) .. entry .. state.log:sub(position + ENTRY)
end

function sliding_window.refund_latest(_, state, now, cost)
  local position, kept = #state.log + 1, ''
  while position > 1 and cost > 0 do
    position = position - ENTRY
    local turn, held = unpack_at('<dd', state.log, position)
    local part = min(cost, held)
    cost, state.total = cost - part, state.total - part
    if part < held or turn > now then
      kept = pack('<dd', turn, held - part) .. kept
    end
  end
  state.log = state.log:sub(1, position - 1) .. kept
end

function sliding_window.idle_in(rule, state, now)
  local last_turn = last_entry(state)
  return last_turn and max(0, last_turn + rule.length - now) or 0
end

