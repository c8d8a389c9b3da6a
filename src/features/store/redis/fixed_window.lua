-- The fixed window; see policy/limiter/fixed_window.rs. A state is the earliest window that can still be charged.
local fixed_window = {}

function fixed_window.rule(_, count, length, max_wait)
  return { count = count, length = length, max_wait = max_wait }
end

local function month_around(time)
  local day, year, start = 86400e6, 1970, 0
  while true do
    local is_leap = year % 4 == 0 and (year % 100 ~= 0 or year % 400 == 0)
    local next_year = start + (is_leap and 366 or 365) * day
    if time < next_year then
      for _, days in ipairs({ 31, is_leap and 29 or 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31 }) do
        if time < start + days * day then
          return start, start + days * day
        end
        start = start + days * day
      end
    end
    year, start = year + 1, next_year
  end
end

-- A length of 0 is the calendar month.
local function window_at(rule, time, used)
  if rule.length == 0 then
    local start, finish = month_around(time)
    return { start = start, finish = finish, used = used }
  end
  local start = floor(time / rule.length) * rule.length
  return { start = start, finish = start + rule.length, used = used }
end

function fixed_window.load(rule, saved, position, _, now)
  local start, finish, used = unpack_at('<ddd', saved, position)
  return now < finish and { start = start, finish = finish, used = used } or window_at(rule, now, 0)
end

function fixed_window.save(state)
  return pack('<ddd', state.start, state.finish, state.used)
end

function fixed_window.export(_, state)
  return state.used, state.start
end

function fixed_window.import(rule, units, at, now)
  return window_at(rule, min(max(at or now, now), now + rule.max_wait), ceil(units))
end

local function window_with(rule, state, cost)
  cost = min(cost, rule.count)
  if state.used + cost <= rule.count then
    return state.start, state.finish, state.used + cost
  end
  return state.finish, window_at(rule, state.finish).finish, cost
end

function fixed_window.judge(rule, state, now, cost)
  local start, finish, used = window_with(rule, state, cost)
  local wait = max(0, start - now)
  if wait > rule.max_wait then
    return false, wait - rule.max_wait
  end
  return true, wait, wait == 0 and rule.count - used or 0, finish - now
end

function fixed_window.charge(rule, state, _, _, cost)
  state.start, state.finish, state.used = window_with(rule, state, cost)
end

function fixed_window.refund(rule, state, _, turn, cost)
  if state.start <= turn and turn < state.finish then
    state.used = max(0, state.used - min(cost, rule.count))
  end
end

function fixed_window.refund_latest(rule, state, now, cost)
  fixed_window.refund(rule, state, now, now, cost)
end

function fixed_window.idle_in(_, state, now)
  return max(0, (state.used == 0 and state.start or state.finish) - now)
end

