# A Sidekiq application whose jobs are all at their peak memory at the same time. It
# prints "finished" after the last one. The concurrency must be JOB_COUNT.
require "json"

JOB_COUNT = 4
PEAKS = Queue.new
RELEASE = Queue.new
RESULTS = Queue.new

class ExportJob
  include Sidekiq::Worker

  def perform(row_count)
    rows = Array.new(row_count) { |i| { "id" => i, "body" => "x" * (100 + i % 3000) } }
    document = JSON.generate(rows.first(500))
    PEAKS << true
    RELEASE.pop
    RESULTS << [document.bytesize, rows.each_slice(50).map(&:first)]
    rows.clear
  end
end

Sidekiq.logger.level = Logger::ERROR
Sidekiq.configure_server do |config|
  config.on(:startup) do
    JOB_COUNT.times { ExportJob.perform_async(15_000) }
    Thread.new do
      JOB_COUNT.times { PEAKS.pop }
      RELEASE.close
      $results = Array.new(JOB_COUNT) { RESULTS.pop }
      GC.start
      $stdout.syswrite("finished\n")
    end
  end
end
