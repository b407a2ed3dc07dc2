# Usage: feeds.rb PORT. One Puma process with eight threads parses XML with Nokogiri: native memory.
%w[json nokogiri puma/cli].each { |name| require name }

FEED = "<feed>#{Array.new(120) { |id| "<entry id='#{id}'><title>entry #{id} of many</title></entry>" }.join}</feed>"
app = lambda do |_env|
  entries = Nokogiri::XML(FEED).root.children.map { |entry| { id: entry["id"], words: entry.text.split.map(&:capitalize) } }
  [200, {}, [JSON.generate(entries)]]
end
configuration = Puma::Configuration.new(config_files: ["-"]) do |c|
  c.bind "tcp://127.0.0.1:#{ARGV.fetch(0)}"
  c.threads 8, 8
  c.app app
end
Puma::Launcher.new(configuration, events: Puma::Events.null).run
