#include "paging/pieces.h"

#include <utility>

namespace huvm {

using State = Piece::State;

void Pieces::enter(Piece& piece, FrameId frame) {
  ensure(!piece.hasFrame(), "a piece has one frame at most");
  ensure(piece.state() != State::dropped, "a dropped block is remade before it is used");
  Block& block = piece.block;
  piece.cargo_.busy.add(frames_.claim(frame, piece.begin, piece.end, &piece));
  piece.frame_ = frame;
  if (block.piecesInFrames_++ == 0) block.recency_ = recency_.insert(recency_.end(), &block);
  try {
    load(piece);
  } catch (...) {
    vacate(piece);
    throw;
  }
}

void Pieces::fill(Piece& piece) {
  ensure(piece.hasFrame(), "a piece gets its data in a frame");
  piece.hasData_ = true;
}

void Pieces::writeBack(Piece& piece, Place to) {
  ensure(piece.state() == State::onCard, "only a piece that is on the card alone is written back");
  piece.block.settled_ = false;
  piece.block.hasBeenSaved_ = true;
  piece.cargo_.busy.add(piece.block.range.used());
  tiers_.save(piece.cargo_, extentOf(piece), to);
}

void Pieces::leave(Piece& piece) {
  ensure(piece.hasFrame() && piece.state() != State::onCard, "a piece leaves its frame only once its data is backed");
  vacate(piece);
}

void Pieces::releaseBacking(Piece& piece) {
  if (piece.hasFrame()) tiers_.release(piece.cargo_);
}

void Pieces::doubtBacking(Piece& piece) {
  if (piece.state() != State::backed) return;
  if (!looksConstant(piece)) return tiers_.release(piece.cargo_);
  tiers_.keep(piece.cargo_, extentOf(piece));
  // A change that the launch made under a checksum or a copy could go unseen.
  if (!piece.formerBacking().empty()) piece.block.pending_.add(piece.cargo_.busy);
}

void Pieces::noteWrite(Block& block) {
  if (!block.hasBeenSaved_) return;
  for (Piece& piece : block.pieces) {
    piece.changes_ = true;
    if (!piece.formerBacking().empty()) tiers_.release(piece.cargo_);
  }
}

void Pieces::reload(Piece& piece) {
  ensure(piece.state() == State::backed, "only a backed piece is loaded again");
  load(piece);
}

void Pieces::discard(Block& block) {
  for (Piece& piece : block.pieces) {
    if (piece.hasFrame()) vacate(piece);
    tiers_.release(piece.cargo_);
    piece.hasData_ = piece.dropped_ = false;
  }
}

void Pieces::drop(Block& block) {
  discard(block);
  for (Piece& piece : block.pieces) piece.dropped_ = true;
}

void Pieces::reopen(Block& block) {
  ensure(block.isDropped(), "only a dropped block is remade");
  for (Piece& piece : block.pieces) piece.dropped_ = false;
}

void Pieces::redoCopy(Piece& piece) {
  if (piece.hasFrame()) load(piece);
  piece.cargo_.unconfirmed = {};
}

void Pieces::touch(Block& block) {
  block.lastUse_ = ++clock_;
  if (block.piecesInFrames_ > 0) recency_.splice(recency_.end(), recency_, block.recency_);
}

void Pieces::load(Piece& piece) {
  if (piece.backing()) tiers_.load(piece.cargo_, extentOf(piece), looksConstant(piece));
  piece.changes_ = false;
  piece.block.pending_.add(piece.cargo_.busy);
}

void Pieces::vacate(Piece& piece) {
  Block& block = piece.block;
  Fences lastUse = piece.cargo_.busy;
  lastUse.add(block.range.used());
  frames_.vacate(std::exchange(piece.frame_, kNoFrame), piece.begin, std::move(lastUse));
  block.settled_ = false;
  if (--block.piecesInFrames_ == 0) recency_.erase(block.recency_);
}

Extent Pieces::extentOf(const Piece& piece) const {
  return {frames_.chunk(piece.frame_).extent().address + piece.begin, piece.bytes()};
}

}  // namespace huvm
