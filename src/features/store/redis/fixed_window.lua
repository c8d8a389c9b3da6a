-- The fixed window; see policy/limiter/fixed_window.rs. A state is the earliest window that can still be charged.
-- One that is overdrawn is stored with a fourth number.
local fixed_window = {}
local MONTH = 30 * 86400e6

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

local function later(rule, state, windows)
  local used = state.is_overdrawn and max(0, state.used - windows * rule.count) or 0
  local window = window_at(rule, state.finish + (windows - 1) * rule.length, used)
  while rule.length == 0 and windows > 1 do
    window, windows = window_at(rule, window.finish, used), windows - 1
  end
  window.is_overdrawn = used > rule.count
  return window
end

function fixed_window.load(rule, saved, position, _, now)
  local start, finish, used, after = unpack_at('<ddd', saved, position)
  local state = { start = start, finish = finish, used = used, is_overdrawn = after <= #saved }
  while state.is_overdrawn and now >= state.finish do
    state = later(rule, state, rule.length == 0 and 1 or floor((now - state.start) / rule.length))
  end
  return now < state.finish and state or window_at(rule, now, 0)
end

function fixed_window.save(state)
  return pack('<ddd', state.start, state.finish, state.used) .. (state.is_overdrawn and pack('<d', 1) or '')
end

function fixed_window.export(rule, state)
  local overdraft = state.is_overdrawn and state.used - rule.count or 0
  return state.used - overdraft, state.start, nil, overdraft
end

function fixed_window.import(rule, units, at, now)
  return window_at(rule, min(max(at or now, now), now + rule.max_wait), ceil(units))
end

local function window_with(rule, state, cost)
  cost = min(cost, rule.count)
  if state.used + cost <= rule.count then
    return state.start, state.finish, state.used + cost
  end
  local window = later(rule, state, state.is_overdrawn and floor((state.used + cost - 1) / rule.count) or 1)
  return window.start, window.finish, window.used + cost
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
  state.is_overdrawn = false
end

function fixed_window.overdraw(rule, state, _, cost)
  local before = state.is_overdrawn and state.used or min(state.used, rule.count)
  local most = rule.count * (floor(LONGEST_DEBT / (rule.length == 0 and MONTH or rule.length)) + 1)
  state.used = min(before + ceil(cost), most, 2 ^ 39 - 1)
  state.is_overdrawn = state.used > rule.count
end

function fixed_window.charge_on_credit(rule, state, now, wait, cost)
  fixed_window.charge(rule, state, now, wait, 1)
  fixed_window.overdraw(rule, state, now, min(cost, rule.count) - 1)
end

function fixed_window.refund(rule, state, _, turn, cost)
  if state.start <= turn and turn < state.finish then
    state.used = max(0, state.used - min(cost, rule.count))
    state.is_overdrawn = state.is_overdrawn and state.used > rule.count
  end
end

function fixed_window.refund_latest(rule, state, now, cost)
  fixed_window.refund(rule, state, now, now, cost)
end

function fixed_window.idle_in(rule, state, now)
  if state.is_overdrawn then
    return later(rule, state, ceil(state.used / rule.count)).start - now
  end
  return max(0, (state.used == 0 and state.start or state.finish) - now)
end

