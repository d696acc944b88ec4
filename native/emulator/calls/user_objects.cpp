#include <climits>
#include <thread>

#include "emulator/driver/entry.h"
#include "emulator/driver/graph.h"

namespace huvm::emulator {

struct UserObject {
  std::weak_ptr<void> life;
  /// Stands for all `count` references of the program's own.
  Reference held;
  unsigned count;
};

namespace {

/// On a thread of its own, as with the driver, so that it may take locks that the releasing thread holds.
void startDestructor(void (*destructor)(void*), void* pointer) noexcept {
  try {
    std::thread(destructor, pointer).detach();
  } catch (const std::exception& error) {
    say("cannot run a user object's destructor: %s", error.what());
  }
}

}  // namespace

HUVM_CALL(cuUserObjectCreate, CUuserObject* handle, void* pointer, void (*destructor)(void*), unsigned count,
          unsigned flags) {
  require(handle != nullptr && destructor != nullptr && count > 0 && count <= INT_MAX,
          "a null argument, or a bad count");
  require(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, "flags must be CU_USER_OBJECT_NO_DESTRUCTOR_SYNC");
  const auto object = std::make_shared<UserObject>();
  given(handle) = driver().userObjects.add(object);
  const Reference life(object.get(), [=, own = *handle](void*) {
    driver().userObjects.remove(own);
    startDestructor(destructor, pointer);
  });
  *object = {life, life, count};
}

HUVM_CALL(cuUserObjectRelease, CUuserObject handle, unsigned count) {
  // A copy, because the last release removes the handle.
  const std::shared_ptr object(driver().userObjects.at(handle));
  require(count > 0 && count <= object->count, "the program does not hold that many references");
  object->count -= count;
  if (object->count == 0) object->held.reset();
}

HUVM_CALL(cuGraphRetainUserObject, CUgraph handle, CUuserObject object, unsigned count, unsigned flags) {
  require(count > 0 && flags <= CU_GRAPH_USER_OBJECT_MOVE, "the count is 0, or unknown flags");
  Graph& graph = *driver().graphs.at(handle);
  Reference reference = driver().userObjects.at(object)->life.lock();
  if (flags == CU_GRAPH_USER_OBJECT_MOVE) cuUserObjectReleaseBody(object, count);
  graph.references.push_back(std::move(reference));
}

}  // namespace huvm::emulator
