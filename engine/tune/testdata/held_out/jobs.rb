# Marshals jobs through a queue whose length oscillates: medium lifetimes and malloc traffic.
Job = Struct.new(:id, :arguments, :payload)

random = Random.new(5)
queue = []
results = {}
60.times do |round|
  (400 + 300 * (round % 5)).times do |id|
    arguments = Array.new(random.rand(2..9)) { |i| { "key" => "argument #{i}", "values" => [id, round.to_s] } }
    queue << Marshal.load(Marshal.dump(Job.new("#{round}-#{id}", arguments, "x" * random.rand(100..3000))))
  end
  queue.shift(1000).each { |job| results[job.id.sum % 700] = job.arguments.map { |argument| argument["key"].upcase } }
end
