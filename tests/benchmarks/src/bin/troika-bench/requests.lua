-- For wrk: each thread takes one of the ports, and goes round 1,000 keys with 256-byte values.
-- The environment gives PORTS, KIND (put, get, etcd-put or etcd-get) and TOKEN.

local ports = {}
for port in os.getenv("PORTS"):gmatch("%d+") do
  ports[#ports + 1] = port
end

local threads = 0
function setup(thread)
  thread.addr = wrk.lookup("127.0.0.1", ports[threads % #ports + 1])[1]
  threads = threads + 1
end

-- Any eight letters and digits are valid Base64, which etcd wants; so is this value, of 256 bytes.
local etcd_value = string.rep("eHh4", 85) .. "eA=="
local makers = {
  put = function(key)
    local headers = { Authorization = "Bearer " .. os.getenv("TOKEN") }
    return wrk.format("PUT", "/" .. key, headers, string.rep("x", 256))
  end,
  get = function(key)
    return wrk.format("GET", "/" .. key)
  end,
  ["etcd-put"] = function(key)
    return wrk.format("POST", "/v3/kv/put", {}, ('{"key":"%s","value":"%s"}'):format(key, etcd_value))
  end,
  ["etcd-get"] = function(key)
    return wrk.format("POST", "/v3/kv/range", {}, ('{"key":"%s"}'):format(key))
  end,
}

local requests, sent = {}, 0
function init()
  for number = 1, 1000 do
    requests[number] = makers[os.getenv("KIND")](("page%04d"):format(number))
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local errors = summary.errors
  print(('{"requests":%d,"duration_us":%d,"p50_us":%d,"p99_us":%d,"errors":%d}'):format(
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
