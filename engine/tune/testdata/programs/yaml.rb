# Dumps, loads and merges configuration in YAML.
require "yaml"

random = Random.new(1)
fleet = {}
700.times do |id|
  services = Array.new(random.rand(3..25)) do |i|
    ["service-#{i}", { "image" => "app:#{random.rand(90)}.#{i}", "replicas" => random.rand(9), "ports" => [80 + i, 443], "debug" => i.odd? }]
  end
  loaded = YAML.safe_load(YAML.dump(services.to_h))
  fleet.merge!("host-#{id % 250}" => loaded) { |_, before, after| before.merge(after) }
end
