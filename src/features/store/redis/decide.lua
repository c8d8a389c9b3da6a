-- Answers a batch of requests, one for each key. ARGV[1] holds them as packing.rs packs them. ARGV[2], if it is a
-- number, replaces the server's clock. The keys are KEYS, or else the rest of ARGV; cluster.rs says why. Every key is
-- read before any is written.
--
-- A stored value is the rule that it was charged under, the time, and the algorithm's own state.
local TAKE, TAKE_IF_FREE, REFUND, RESET, REFUND_LATEST, TAKE_ON_CREDIT, OVERDRAW = 1, 2, 4, 5, 6, 7, 8
local RULE_BYTES, ASK_BYTES = 33, 59
local DAY = 86400e6
local METERS = { bucket, bucket, fixed_window, sliding_window }

local now, grace_ms = tonumber(ARGV[2]), 3600e3
if not now then
  local time = redis.call('TIME')
  now, grace_ms = time[1] * 1e6 + time[2], 1e3
end

local rules = {}
local function rule_of(packed)
  local rule = rules[packed]
  if not rule then
    local meter = METERS[packed:byte()]
    rule = meter.rule(unpack_at('<Bdddd', packed))
    rule.meter, rule.packed, rules[packed] = meter, packed, rule
  end
  return rule
end

local accounts = {}
local function account_of(key, saved, rule, used_if_lost)
  local account, time = accounts[key], now
  if not account then
    if saved then
      local saved_rule, saved_at = rule_of(saved:sub(1, RULE_BYTES)), unpack_at('<d', saved, RULE_BYTES + 1)
      time = max(now, saved_at)
      account = { rule = saved_rule, state = saved_rule.meter.load(saved_rule, saved, RULE_BYTES + 9, saved_at, time) }
    else
      account = { rule = rule, state = rule.meter.import(rule, used_if_lost, now, now) }
      account.was_restored, account.is_changed = used_if_lost > 0, used_if_lost > 0
    end
    accounts[key] = account
  end
  -- What was used is carried over to a new rule, and to the present when the clock was set back.
  if account.rule ~= rule or time > now then
    local units, at, log, overdraft = account.rule.meter.export(account.rule, account.state, time)
    account.state = rule.meter.import(rule, units, at, now, time == now and log or nil)
    if overdraft and overdraft > 0 then
      rule.meter.overdraw(rule, account.state, now, overdraft)
    end
    account.rule, account.is_changed = rule, true
  end
  return account
end

local keys, saved = KEYS, {}
if #KEYS == 0 then
  keys = {}
  for index = 1, #ARGV - 2 do
    -- One command cannot span slots. This fails if the key is on another node.
    keys[index], saved[index] = ARGV[index + 2], redis.call('MGET', ARGV[index + 2])[1]
  end
end
for first = 1, #KEYS, 1000 do
  for offset, value in ipairs(redis.call('MGET', unpack(KEYS, first, min(first + 999, #KEYS)))) do
    saved[first + offset - 1] = value
  end
end

local replies, group, group_size, is_group_admitted = {}, {}, 0, true
local function settle_group()
  for member = 1, group_size do
    local index, account, action, cost, most, admitted, wait, remaining, reset = unpack(group[member], 1, 9)
    local meter, taken = account.rule.meter, 0
    if admitted and action == TAKE_ON_CREDIT then
      remaining = max(0, remaining + 1 - cost)
      if is_group_admitted then
        taken, account.is_changed = cost, true
        local charge = meter.charge_on_credit or meter.charge
        charge(account.rule, account.state, now, wait, cost)
      end
    elseif admitted and action <= TAKE_IF_FREE and is_group_admitted then
      taken, account.is_changed = min(most, cost + remaining), true
      meter.charge(account.rule, account.state, now, wait, taken)
    end
    local restored = account.was_restored and 1 or 0
    replies[index] = pack('<ddddddd', admitted and 1 or 0, wait, remaining or 0, reset or wait, taken, now, restored)
  end
  group_size, is_group_admitted = 0, true
end

for index, key in ipairs(keys) do
  local joins_group, action, cost, argument, used_if_lost, rule_at =
    unpack_at('<BBddd', ARGV[1], (index - 1) * ASK_BYTES + 1)
  if joins_group == 0 then
    settle_group()
  end
  local rule = rule_of(ARGV[1]:sub(rule_at, rule_at + RULE_BYTES - 1))
  local account = account_of(key, saved[index], rule, used_if_lost)
  if action == REFUND then
    rule.meter.refund(rule, account.state, now, argument, cost)
    account.is_changed = true
  elseif action == REFUND_LATEST then
    rule.meter.refund_latest(rule, account.state, now, cost)
    account.is_changed = true
  elseif action == OVERDRAW then
    rule.meter.overdraw(rule, account.state, now, cost)
    account.is_changed = true
  elseif action == RESET then
    account.state, account.is_changed = rule.meter.import(rule, 0, now, now), true
  end
  local needed = (action == TAKE_ON_CREDIT or action == OVERDRAW) and 1 or cost
  local admitted, wait, remaining, reset = rule.meter.judge(rule, account.state, now, needed)
  is_group_admitted = is_group_admitted and (admitted or (action ~= TAKE and action ~= TAKE_ON_CREDIT))
  group_size = group_size + 1
  group[group_size] = { index, account, action, cost, argument, admitted, wait, remaining, reset }
end
settle_group()

local time = pack('<d', now)
for key, account in pairs(accounts) do
  if account.is_changed then
    local rule, state = account.rule, account.state
    local idle_in = rule.meter.idle_in(rule, state, now)
    -- A reset quota is kept as long as a used one. Otherwise a gateway would think it was lost, and restore it.
    if idle_in == 0 and rule.length and (rule.length == 0 or rule.length >= DAY) then
      idle_in = rule.meter.idle_in(rule, rule.meter.import(rule, 1, now, now), now)
    end
    local ttl = ceil(idle_in / 1e3) + grace_ms
    redis.call('SET', key, rule.packed .. time .. rule.meter.save(state), 'PX', string.format('%d', ttl))
  end
end
return table.concat(replies)
