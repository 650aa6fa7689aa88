#include "base/text.h"

#include <gtest/gtest.h>

namespace gputrace {

TEST(Text, EscapesWhatWouldSteerATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n"), "a\\x1b[2J\\x0a");
  EXPECT_EQ(printable("\xc2\x9b"), "\\x9b");
  EXPECT_EQ(printable("训练.py"), "训练.py");
}

TEST(Text, ReplacesInvalidUtf8) {
  EXPECT_EQ(valid_utf8("a\xff\n"), "a\uFFFD\n");
  EXPECT_EQ(valid_utf8("\xed\xa0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(valid_utf8("\xe8\xae"), "\uFFFD\uFFFD");
}

}  // namespace gputrace
