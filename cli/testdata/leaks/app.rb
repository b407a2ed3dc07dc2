# A Rack application with one memory leak of each kind. $leak_kind selects the one
# that its requests trigger.

Session = Struct.new(:user, :buffer)

class Channel
  def initialize
    @listeners = []
  end

  def add_listener(listener)
    @listeners << listener
  end
end

module Registry
  @entries = { tenant: Channel.new, admin: Channel.new }

  def self.fetch_channel(name)
    @entries.fetch(name)
  end
end

module EventBus
  @subscribers = []

  def self.subscribe(&block)
    @subscribers << block
  end
end

module App
  def self.create_recorder
    history = []
    ->(session) { history << session }
  end
  RECORDER = create_recorder

  # Each block captures session, so the object of the finalizer is never freed.
  LEAKS = {
    "registry" => ->(session) { Registry.fetch_channel(:tenant).add_listener(session) },
    "closure" => ->(session) { RECORDER.call(session) },
    "thread_local" => ->(session) { (Thread.current[:audit_log] ||= []) << session },
    "subscriber" => ->(session) { EventBus.subscribe { session.user } },
    "finalizer" => ->(session) { ObjectSpace.define_finalizer(session, proc { session.user }) },
    "at_exit" => ->(session) { at_exit { session.user } },
  }

  def self.call(_env)
    4.times { |i| LEAKS.fetch($leak_kind).call(Session.new("user #{i}", "x" * 2000)) }
    garbage = Array.new(20) { "y" * 2000 }
    [200, { "content-type" => "text/plain" }, [garbage.size.to_s]]
  end
end
