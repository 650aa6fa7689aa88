#include "binary/member_uses.h"

#include <gmock/gmock.h>

#include "unit/binary/own_sites.h"

struct UsedRow {
  int id;
  char padding[180];
  long total;
};

struct UsedTable {
  char far[70'000];
  char is_open;
  int count;
  UsedRow* rows;
  UsedTable* next;
};

#define UNINSTRUMENTED __attribute__((noinline, no_sanitize("address", "undefined", "thread")))

extern "C" {
UNINSTRUMENTED void uses_helper(int* count, UsedRow* row) {
  *count += row->id;
}

UNINSTRUMENTED void uses_example(UsedTable* table, UsedTable* other, int index) {
  if (table->is_open != 0) {
    table->rows[index].total = 1;
  } else {
    other->next = table;
  }
  uses_helper(&table->count, other->rows);
}
}

namespace gputrace::binary {
namespace {

std::vector<MemberUses> uses_within(std::initializer_list<const char*> names) {
  const void* volatile kept = reinterpret_cast<const void*>(&uses_example);
  EXPECT_NE(kept, nullptr);
  Pieces code;
  for (const char* name : names) {
    const Symbol symbol = own_file().find_symbol(name).value();
    code[symbol.address] = own_file().bytes_at(symbol.address, symbol.size);
  }
  return uses_of_arguments(code, own_file().find_symbol(*names.begin())->address);
}

TEST(MemberUses, FollowEachArgumentThroughBranchesPointersAndArrays) {
  const auto arguments = uses_within({"uses_example"});
  const MemberUses& table = arguments.at(0);
  EXPECT_TRUE(table.has(offsetof(UsedTable, is_open), 1));
  EXPECT_FALSE(table.has(offsetof(UsedTable, next), 8));
  const MemberUses& rows = table.through(offsetof(UsedTable, rows));
  EXPECT_TRUE(rows.has(offsetof(UsedRow, total), 8));
  EXPECT_THAT(rows.strides, testing::ElementsAre(sizeof(UsedRow)));
  EXPECT_THAT(arguments.at(1).uses,
              testing::Contains(testing::FieldsAre(offsetof(UsedTable, next), 8, true, &table)));
}

TEST(MemberUses, GoIntoACalleeOnlyIfItsCodeIsGiven) {
  const auto alone = uses_within({"uses_example"});
  EXPECT_TRUE(alone.at(0).has(offsetof(UsedTable, count), 0));
  EXPECT_FALSE(alone.at(0).has(offsetof(UsedTable, count), 4));
  const auto both = uses_within({"uses_example", "uses_helper"});
  EXPECT_TRUE(both.at(0).has(offsetof(UsedTable, count), 4));
  EXPECT_TRUE(both.at(1).through(offsetof(UsedTable, rows)).has(0, 4));
}

}  // namespace
}  // namespace gputrace::binary
